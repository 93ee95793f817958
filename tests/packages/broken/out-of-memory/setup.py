from setuptools import setup

bytearray(2**60)
setup(py_modules=["plain"])
