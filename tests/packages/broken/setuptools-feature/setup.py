from setuptools import Feature, setup

setup(
    py_modules=["plain"],
    features={"extra": Feature("Something optional", standard=True, py_modules=["plain"])},
)
