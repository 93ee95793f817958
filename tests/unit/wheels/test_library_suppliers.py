"""Which Debian package brings a library to a device."""

from types import SimpleNamespace

import pytest

from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.roots.contents import DebianFile, FileIndex
from wheelfarm_slave.verify.opened import Suppliers


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"libblas3": "blas/libblas.so.3"}, "libblas3"),
        ({"libblas3": "blas/libblas.so.3", "libother3": "libblas.so.3"}, "libother3"),
        ({"calculator": "calculator/libblas.so.3"}, None),
    ],
)
def test_an_alternative_supplies_a_library_and_a_private_copy_does_not(monkeypatch, files, expected):
    listed = [DebianFile(f"/usr/lib/arm-linux-gnueabihf/{path}", name) for name, path in files.items()]
    monkeypatch.setattr(FileIndex, "named", lambda *_: listed)
    roots = SimpleNamespace(target=BUILT_IN_TARGETS["bookworm-armv7l"])
    assert Suppliers(roots).of("libblas.so.3") == expected
