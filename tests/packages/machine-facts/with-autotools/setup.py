import subprocess
from pathlib import Path

from setuptools import setup

if not Path("facts.py").exists():
    subprocess.run("autoconf && ./configure", shell=True, check=True)
setup(py_modules=["facts"])
