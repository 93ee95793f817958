from pathlib import PurePath

import pytest

from wheelfarm_slave.building.inside.device_start import entry_modules


@pytest.mark.parametrize(
    ("files", "modules"),
    [
        ("a/__init__.py a/b/__init__.py a/c.py a-1.dist-info/RECORD ../../bin/a.py", ["a"]),
        ("google/protobuf/__init__.py google/protobuf/any.py", ["google.protobuf"]),
        ("_a.cpython-311-arm-linux-gnueabihf.so a.libs/libz.so liba.so b.abi3.so", ["_a", "b"]),
        ("a.py tests/__init__.py docs/conf.py setup.py __main__.py", ["a"]),
        ("scripts/__init__.py", ["scripts"]),
        ("a-stubs/__init__.pyi", []),
    ],
)
def test_a_projects_outermost_modules_are_imported(files, modules):
    assert entry_modules(map(PurePath, files.split())) == modules
