import subprocess

from setuptools import setup

subprocess.check_call(["cargo", "build", "--offline"])
setup(py_modules=["plain"])
