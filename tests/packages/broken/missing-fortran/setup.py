import shutil

from setuptools import setup

if not shutil.which("gfortran"):
    raise SystemExit("error: no Fortran compiler found")
setup(py_modules=["plain"])
