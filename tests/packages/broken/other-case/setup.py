from pathlib import Path

from setuptools import setup

setup(py_modules=["plain"], long_description=Path("Docs/About.txt").read_text())
