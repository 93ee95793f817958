from setuptools import setup

print("PNG     : found\nMIXER   : not found\nsh: 1: helper: not found")
print("*** WEBP support not available\n*** OPENJPEG (JPEG2000) support not available")
setup(py_modules=["plain"])
