from pathlib import Path

from setuptools import setup

if not Path("/usr/include/yaml.h").exists():
    print("checking for yaml.h... no")
    raise SystemExit(1)
setup(py_modules=["plain"])
