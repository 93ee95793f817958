import subprocess

from setuptools import setup

subprocess.check_call(["ninja", "--version"])
setup(py_modules=["plain"])
