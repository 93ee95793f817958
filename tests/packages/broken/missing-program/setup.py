import subprocess

from setuptools import setup

subprocess.check_call(["m4", "--version"])
setup(py_modules=["plain"])
