from setuptools import setup
from setuptools_rust import Binding, RustExtension

setup(py_modules=["plain"], rust_extensions=[RustExtension("libanswer", binding=Binding.NoBinding)])
