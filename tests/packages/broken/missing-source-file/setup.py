from pathlib import Path

from setuptools import setup

setup(long_description=Path("README.rst").read_text())
