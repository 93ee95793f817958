import os
import urllib.request

from setuptools import setup

if not os.environ.get("BROKEN_USE_SYSTEM_LIBS"):
    urllib.request.urlopen("https://files.example/gadget.tar.gz")
setup(py_modules=["plain"])
