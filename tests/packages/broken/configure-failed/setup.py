import subprocess

from setuptools import setup

subprocess.check_call(["sh", "configure"])
setup(py_modules=["plain"])
