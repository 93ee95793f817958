from setuptools import Extension, setup

setup(
    py_modules=["plain"],
    ext_modules=[Extension("broken", ["module.c", "answer.c"], optional=True, libraries=["yaml"])],
)
