from setuptools import Extension, setup

setup(packages=["gadget"], ext_modules=[Extension("gadget._inner", ["inner.c"])])
