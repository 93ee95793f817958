import subprocess

import setuptools

subprocess.check_call(["cmake", "-S.", "-Bconfigured"])
setuptools.setup(py_modules=["plain"])
