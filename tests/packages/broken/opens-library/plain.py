import ctypes.util

YAML = ctypes.CDLL(ctypes.util.find_library("yaml-0") or "yaml")
C = ctypes.CDLL("libc.so.6")


def compress():
    return ctypes.CDLL("liblzo2.so.2")
