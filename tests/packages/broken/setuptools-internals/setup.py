from setuptools import setup
from setuptools.extern import packaging

setup(py_modules=["plain"], description=packaging.__name__)
