"""Prints what a Python says about itself and its machine. The posing one must print the same."""

import importlib.machinery
import os
import platform
import struct
import sys
import sysconfig
from pathlib import Path

VERSION_FIELDS = ("major", "minor", "micro", "releaselevel", "serial")
INT_FIELDS = ("bits_per_digit", "sizeof_digit", "default_max_str_digits", "str_digits_check_threshold")

if __name__ == "__main__":
    with Path(sys.executable).open("rb") as program:
        header = program.read(64)
    posed = {
        "machine": os.uname().machine,
        "maxsize": sys.maxsize,
        "multiarch": sys.implementation._multiarch,
        "suffixes": importlib.machinery.EXTENSION_SUFFIXES,
        "libc": os.confstr("CS_GNU_LIBC_VERSION"),
        "version": sys.version,
        "version_info": dict(zip(VERSION_FIELDS, sys.version_info)),
        "int_info": dict(zip(INT_FIELDS, sys.int_info)),
        "hexversion": sys.hexversion,
        "_base_executable": vars(sys)["_base_executable"],
    }
    following = [
        *(header, sys.executable, sys.prefix, sys.base_prefix, sys.base_exec_prefix, sys.path),
        *(sys.byteorder, sys.float_info, tuple(sys.implementation.version)),
        *(platform.machine(), platform.architecture(), platform.libc_ver(), platform.python_build()),
        *(sysconfig.get_platform(), sysconfig.get_paths()),
        # Before Python 3.11 that one is the program's folder, and it only tells of a build of Python itself.
        *sorted(each for each in sysconfig.get_config_vars().items() if each[0] != "projectbase"),
        [struct.calcsize(f"c{code}") for code in "?hilqnfdP"],
    ]
    print(posed, *following, sep="\n")
