from pathlib import Path

from setuptools import setup

if not Path("/usr/include/yaml.h").exists():
    raise SystemExit(1)
setup(py_modules=["plain"])
