from pathlib import Path

from setuptools import setup

print("No module named 'optional_helper', going on")
if not Path("/usr/include/yaml.h").exists():
    raise RuntimeError("no usable libyaml")
setup(py_modules=["plain"])
