import os
from pathlib import Path

from setuptools import Extension, setup

# A repair has to reach the compiler all the same.
os.environ["CFLAGS"] = "-std=gnu99"
setup(ext_modules=[Extension("broken", sorted(map(str, Path().glob("*.c"))))])
