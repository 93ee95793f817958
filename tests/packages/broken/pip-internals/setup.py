from pip.req import parse_requirements
from setuptools import setup

setup(install_requires=parse_requirements("requirements.txt"))
