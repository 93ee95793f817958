import six
from setuptools import setup

setup(py_modules=["plain"], description=six.text_type("Text"))
