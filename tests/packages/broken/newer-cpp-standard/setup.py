from setuptools import Extension, setup

setup(ext_modules=[Extension("broken", ["module.c", "answer.cpp"], extra_compile_args=["-std=c++11"])])
