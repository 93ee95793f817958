from pathlib import Path

from setuptools import setup

if not any(Path("/usr/include").glob("**/bsd/string.h")):
    raise SystemExit(1)
setup(py_modules=["plain"])
