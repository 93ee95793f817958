import platform
import struct

from Cython.Build import cythonize
from setuptools import setup

facts = {"FACTS": f"<{struct.calcsize('P')} {platform.machine()}>".encode()}
setup(ext_modules=cythonize("facts.pyx", compile_time_env=facts))
