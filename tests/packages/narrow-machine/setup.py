from setuptools import Extension, setup

setup(
    name="narrow-machine",
    version="1.0",
    packages=["probes"],
    ext_modules=[Extension("probes._raw", ["raw.c"])],
)
