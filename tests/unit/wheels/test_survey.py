"""What a wheel's files show without running them."""

import pytest

from tests.support.wheels import make_elf, make_wheel
from wheelfarm_common.wheels.survey import survey_wheel


@pytest.mark.parametrize(
    ("files", "is_plain"),
    [
        ({"a/__init__.py": "from .b import c\nfrom . import d", "a/b.py": "", "a/d/e.py": ""}, True),
        ({"a.py": "import ctypes\nctypes.CDLL(None)\nctypes.windll.LoadLibrary(name)"}, True),
        ({"a.py": "import ctypes\nctypes.CDLL(ctypes.util.find_library('c'))\nCDLL('libc.so.6')"}, True),
        ({"a/_macos.py": "import ctypes\nctypes.util.find_library('objc')"}, True),
        ({"a/tests/b.py": "import ctypes\nctypes.CDLL(name)"}, True),
        ({"a.py": "from ctypes import cdll\ncdll.LoadLibrary(path)"}, False),
        ({"a.py": "import os, ctypes as c\nLOADER = c.CDLL\nNAMES = ['libusb-1.0.so.0']"}, False),
        ({"a.py": "from _a import ffi\nlib = ffi.dlopen(name)"}, False),
        ({"a/data.bin": make_elf("x86_64")}, False),
        ({"a/__init__.py": "from ._lost import c"}, False),
        ({"a.py": "import tkinter"}, False),
        ({"a.py": "print 'hello'"}, False),
    ],
    ids=lambda value: str(value)[:60],
)
def test_only_a_wheel_with_something_to_find_out_needs_a_slave(tmp_path, files, is_plain):
    assert survey_wheel(make_wheel(tmp_path, files=files)).is_plain is is_plain


def test_entry_modules_lie_below_namespaces_and_leave_programs_out(tmp_path):
    files = dict.fromkeys(("a/__init__.py", "a/b.py", "space/c/__init__.py", "old/d.py", "setup.py"), "")
    files |= {"old/__init__.py": "__path__ = extend_path(__path__, __name__)", "tests/__init__.py": ""}
    assert survey_wheel(make_wheel(tmp_path, files=files)).entry_modules == ["a", "old.d", "space.c"]


def test_a_package_with_code_is_no_namespace_although_it_extends_its_path(tmp_path):
    extends = "__path__ = extend_path(__path__, __name__)\n"
    files = {"a/__init__.py": f"{extends}def use(): pass", "a/plug/__init__.py": extends, "a/plug/b.py": ""}
    survey = survey_wheel(make_wheel(tmp_path, files=files))
    assert (survey.entry_modules, survey.public_modules) == (["a"], ["a", "a.plug", "a.plug.b"])


def test_the_script_that_built_a_cffi_module_is_not_public(tmp_path):
    files = {"a/__init__.py": "", "a/api.py": "", "a/make.py": "import distutils\nffi.set_source('a._c', '')"}
    assert survey_wheel(make_wheel(tmp_path, files=files)).public_modules == ["a", "a.api"]


def test_libraries_are_read_from_the_code_and_not_from_what_is_said_about_it(tmp_path):
    code = '''
import cffi
ffi.cdef("""
int speed();
""")
lib = ffi.dlopen('libmotor.so.1')
# As with 'libcomment.so.9'.
def find(match):
    """>>> find('libexample.so')"""
    return match.group('libgroup') or loader.load('libgear') or ['libwheel']
'''
    survey = survey_wheel(make_wheel(tmp_path, files={"a.py": code}))
    assert survey.libraries == ["libmotor.so.1", "libgear.so.*", "libwheel.so.*"]
