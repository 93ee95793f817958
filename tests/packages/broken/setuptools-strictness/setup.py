from setuptools import setup

setup(py_modules=["plain"], install_requires=["six>=1.*"])
