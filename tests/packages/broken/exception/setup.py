from pathlib import Path

from setuptools import setup

if not Path("/usr/include/yaml.h").exists():
    raise RuntimeError("no yaml, no wheel")
setup(py_modules=["plain"])
