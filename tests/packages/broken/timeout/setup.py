import time

from setuptools import setup

time.sleep(3600)
setup(py_modules=["plain"])
