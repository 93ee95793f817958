import os
import subprocess

from setuptools import Extension, setup

subprocess.check_call(["cc", *os.environ.get("LDFLAGS", "").split(), "tool.c", "-o", "tool"])
setup(ext_modules=[Extension("broken", ["module.c", "answer.c"])])
