import sys
from pathlib import Path

import setuptools

if not any(Path("/usr/include").glob("yaml.h")):
    sys.exit("Pointless without libyaml")
setuptools.setup(py_modules=["plain"])
