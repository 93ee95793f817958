from pathlib import Path

from setuptools import Extension, setup

has_yaml = Path("/usr/include/yaml.h").exists()
extensions = [Extension("broken", ["module.c", "parsing.c"], libraries=["yaml"])] if has_yaml else []
setup(py_modules=["plain"], ext_modules=extensions)
