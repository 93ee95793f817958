from setuptools import setup

setup(py_modules=["plain"], python_requires=">=3.5.*")
