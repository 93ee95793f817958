"""Only the backend's hook tells that this project needs iniconfig."""

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithRequirement(build_py):
    def run(self):
        import iniconfig

        print("building with", iniconfig.__name__)
        super().run()


setup(
    name="dynamic-requirements",
    version="1.0",
    py_modules=["dynamic_requirements"],
    setup_requires=["iniconfig"],
    cmdclass={"build_py": BuildWithRequirement},
)
