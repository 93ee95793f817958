import subprocess

from setuptools import setup

subprocess.check_call(["pkg-config", "--cflags", "yaml-0.1 >= 99"])
setup(py_modules=["plain"])
