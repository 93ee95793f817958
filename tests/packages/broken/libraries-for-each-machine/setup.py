import subprocess
from pathlib import Path

from setuptools import Extension, setup

Path("gadget/riscv").mkdir(parents=True, exist_ok=True)
subprocess.check_call(["gcc", "-shared", "-o", "gadget/libanswer.so", "answer.c"])
library = Path("gadget/libanswer.so").read_bytes()
# The byte at 18 names the machine.
Path("gadget/riscv/libanswer.so").write_bytes(library[:18] + b"\xf3" + library[19:])
setup(
    ext_modules=[Extension("broken", ["module.c", "answer.c"])],
    packages=["gadget"],
    package_data={"gadget": ["*.so", "*/*.so"]},
)
