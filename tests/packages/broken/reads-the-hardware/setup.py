from pathlib import Path

from setuptools import setup

fields = dict(line.split("\t: ") for line in Path("/proc/cpuinfo").read_text().split("\n") if "BCM" in line)
setup(py_modules=["plain"], description=fields["Hardware"])
