from pathlib import Path

from setuptools import setup

model = Path("/sys/firmware/devicetree/base/model")
is_a_pi = model.exists() and model.read_text().startswith("Raspberry Pi")
setup(py_modules=["plain"], install_requires=["six"] if is_a_pi else [])
