from setuptools import Extension, setup

try:
    from Cython.Build import cythonize

    setup(ext_modules=cythonize("broken.pyx"))
except ImportError:
    setup(ext_modules=[Extension("broken", ["broken.c"])])
