from setuptools import Extension, setup

setup(ext_modules=[Extension("libanswer", ["answer.c"])])
