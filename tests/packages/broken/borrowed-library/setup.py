import tool
from setuptools import Extension, setup

extension = Extension("broken", ["module.c"], libraries=["answer"], library_dirs=list(tool.__path__))
setup(ext_modules=[extension], install_requires=["tool"])
