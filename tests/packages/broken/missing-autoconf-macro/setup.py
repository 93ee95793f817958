import subprocess

from setuptools import setup

subprocess.check_call("aclocal && autoconf", shell=True)
setup(py_modules=["plain"])
