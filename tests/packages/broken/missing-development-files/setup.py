from pathlib import Path

from setuptools import setup

if not Path("/usr/include/yaml.h").exists():
    raise SystemExit("You need the libyaml development headers to go on")
setup(py_modules=["plain"])
