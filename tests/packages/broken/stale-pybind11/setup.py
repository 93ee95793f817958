from setuptools import Extension, setup

setup(ext_modules=[Extension("broken", ["module.c", "answer.cpp"], include_dirs=["vendor"])])
