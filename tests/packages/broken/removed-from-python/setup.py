import collections

from setuptools import setup

print(collections.Mapping)
setup(py_modules=["plain"])
