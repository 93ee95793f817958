import os

from setuptools import setup

setup(py_modules=["plain"], version="1.0" if os.environ.get("VERSION") == "v1.0" else "1.0+dev")
