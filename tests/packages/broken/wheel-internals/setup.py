from setuptools import setup
from wheel.pkginfo import read_pkg_info

setup(py_modules=["plain"], description=read_pkg_info("PKG-INFO")["Name"])
