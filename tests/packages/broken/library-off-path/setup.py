from setuptools import Extension, setup

setup(ext_modules=[Extension("broken", ["module.c", "answer.c"], libraries=["JIS"])])
