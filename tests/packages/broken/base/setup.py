from pathlib import Path

from setuptools import Extension, setup

setup(ext_modules=[Extension("broken", sorted(map(str, Path().glob("*.c"))))])
