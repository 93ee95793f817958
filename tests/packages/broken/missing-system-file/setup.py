from pathlib import Path

from setuptools import setup

Path("/usr/include/yaml.h").read_text()
setup(py_modules=["plain"])
