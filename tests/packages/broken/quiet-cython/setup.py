import importlib.util

from setuptools import setup

options = {}
if importlib.util.find_spec("Cython"):
    from Cython.Build import cythonize

    options["ext_modules"] = cythonize("quick.pyx")
setup(py_modules=["plain"], **options)
