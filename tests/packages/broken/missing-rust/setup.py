import subprocess

from setuptools import setup

subprocess.check_call(["cargo", "--version"])
setup(py_modules=["plain"])
