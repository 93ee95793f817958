import subprocess
import sys

from setuptools import Extension, setup

if "bdist_wheel" in sys.argv:
    subprocess.check_call("patch -p0 < mend.patch", shell=True)
setup(ext_modules=[Extension("broken", ["module.c", "answer.c"])])
