import socket

from setuptools import setup

socket.create_connection(("download.invalid", 443))
setup(py_modules=["plain"])
