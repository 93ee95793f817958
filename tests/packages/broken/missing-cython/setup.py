import importlib.util

from setuptools import setup

if not importlib.util.find_spec("Cython"):
    raise SystemExit("Please install Cython first")
setup(py_modules=["plain"])
