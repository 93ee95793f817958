import stranger
from setuptools import setup

setup(py_modules=["plain"], description=stranger.__name__)
