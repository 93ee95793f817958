import tool
from setuptools import setup

setup(py_modules=["plain"], description=tool.__version__)
