import subprocess

from setuptools import setup

subprocess.check_call(["cc", "tool.c", "-lyaml", "-o", "tool"])
setup(data_files=[("bin", ["tool"])], py_modules=["plain"])
