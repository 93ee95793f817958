from setuptools import Extension, setup

headers = ["/usr/include/freetype2"]
setup(ext_modules=[Extension("broken", ["module.c", "answer.c"], include_dirs=headers, libraries=["raqm"])])
