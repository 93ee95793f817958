from setuptools import Extension, setup

setup(ext_modules=[Extension("renamed", ["module.c", "answer.c"])])
