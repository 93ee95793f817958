from setuptools import Extension, setup

setup(ext_modules=[Extension("broken", ["module.c", "answer.c"], extra_compile_args=["-march=vax"])])
