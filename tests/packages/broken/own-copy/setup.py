import os

from setuptools import Extension, setup

standalone = os.getenv("BROKEN_USE_BUNDLED")
if os.getenv("BROKEN_MINIMAL"):
    extensions = []
elif standalone:
    extensions = [Extension("broken", ["module.c", "third_party/oracle7.c"])]
else:
    extensions = [Extension("broken", ["module.c"], libraries=["oracle7"])]
setup(py_modules=["plain"], ext_modules=extensions)
