from pathlib import Path

from setuptools import setup

if not Path("/usr/include/yaml.h").exists():
    raise SystemExit("Make sure that YAML and popt are there")
setup(py_modules=["plain"])
