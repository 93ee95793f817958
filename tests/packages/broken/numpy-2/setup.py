import numpy
from setuptools import setup

setup(py_modules=["plain"], description=str(numpy.Inf))
