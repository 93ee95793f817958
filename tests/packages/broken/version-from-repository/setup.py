from pathlib import Path

from setuptools import setup

Path("PKG-INFO").unlink(missing_ok=True)
setup(py_modules=["plain"], use_scm_version=True)
