import subprocess

import setuptools

subprocess.check_call(["make"])
setuptools.setup(py_modules=["plain"])
