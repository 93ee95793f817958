import ctypes.util

from setuptools import setup

ctypes.CDLL(ctypes.util.find_library("yaml")).yaml_get_version_string()
setup(py_modules=["plain"])
