from setuptools import Extension, setup

# Without Cython, setuptools looks for broken.c instead.
setup(ext_modules=[Extension("broken", ["broken.pyx"])])
