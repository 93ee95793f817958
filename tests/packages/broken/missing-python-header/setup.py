import site

from setuptools import Extension, setup

folders = [f"{folder}/pybind11/include" for folder in site.getsitepackages()]
setup(ext_modules=[Extension("broken", ["module.c", "answer.cpp"], include_dirs=folders)])
