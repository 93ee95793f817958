import ctypes

from setuptools import setup

ctypes.CDLL("libyaml-0.so.2")
setup(py_modules=["plain"])
