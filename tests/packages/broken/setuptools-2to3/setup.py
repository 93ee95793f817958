from setuptools import setup

setup(py_modules=["plain"], use_2to3=True)
