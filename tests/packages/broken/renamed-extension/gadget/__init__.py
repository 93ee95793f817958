import importlib
import sys

sys.path.insert(0, __path__[0])
native = importlib.import_module("_inner")
