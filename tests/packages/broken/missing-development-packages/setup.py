from pathlib import Path

from setuptools import setup

if not all(Path("/usr/include", header).exists() for header in ("yaml.h", "bzlib.h")):
    raise SystemExit("Error: Please make sure the libyaml and libbz2 development packages are installed.")
setup(py_modules=["plain"])
