import tool
from setuptools import setup

assert tool.__version__ == "1.0", "surprise"
setup(py_modules=["plain"])
