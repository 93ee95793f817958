from setuptools import Extension, setup

setup(ext_modules=[Extension("broken", ["whole.c"], extra_compile_args=["-xc++"])])
