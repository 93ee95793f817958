import subprocess
from pathlib import Path

from setuptools import setup

assert Path("/proc/device-tree/model").read_text().startswith("Raspberry Pi")
subprocess.check_call(["grep", "-q", "^Hardware.*BCM", "/proc/cpuinfo"])
assert Path("/proc/self/status").exists()
setup(py_modules=["plain"])
