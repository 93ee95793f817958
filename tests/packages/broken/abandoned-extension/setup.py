import subprocess

from setuptools import Extension, setup

if subprocess.call("m4 --version", shell=True):
    print("The C extension could not be compiled")
    setup(py_modules=["plain"])
else:
    setup(ext_modules=[Extension("broken", ["module.c", "answer.c"])])
