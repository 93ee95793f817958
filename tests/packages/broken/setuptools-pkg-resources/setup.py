import pkg_resources
from setuptools import setup

setup(py_modules=["plain"], version=str(pkg_resources.parse_version("1.0")))
