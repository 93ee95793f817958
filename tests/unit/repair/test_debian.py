"""Ranking the Debian packages that may supply what a build lacks."""

import fnmatch

import pytest

from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_slave.repair.changes import describe
from wheelfarm_slave.repair.debian import Suppliers
from wheelfarm_slave.roots.contents import DebianFile

OFF_PATH = "LDFLAGS=-Wl,-rpath,/usr/lib/arm/gadget, LIBRARY_PATH=/usr/lib/arm/gadget"
FILES = {
    "libasound2-dev": ["include/alsa/asoundlib.h", "lib/arm/libasound.so", "lib/arm/pkgconfig/alsa.pc"],
    "libdssialsacompat-dev": ["include/dssi/alsa/asoundlib.h"],
    "libbotan-2-dev": ["include/botan-2/botan/ffi.h", "include/botan-2/config.h"],
    "libffi-dev": ["include/arm/ffi.h", "include/ffi/config.h"],
    "libgadget-dev": ["include/gadget/config.h", "bin/gadget-config", "lib/arm/gadget/libgadget.so"],
    "libwidget2-dev": ["include/widget/config.h", "lib/arm/cmake/Widget/WidgetConfig.cmake"],
    "libboost-thread-dev": ["lib/arm/libboost_thread.so"],
    "python3-gadget": ["include/gadget.h"],
    "check": ["lib/arm/pkgconfig/check.pc"],
}


class Index:
    def named(self, pattern):
        files = (DebianFile(f"/usr/{path}", package) for package, paths in FILES.items() for path in paths)
        return [file for file in files if fnmatch.fnmatchcase(file.path.rpartition("/")[2].lower(), pattern)]

    def at(self, path):
        return [file for file in self.named("*") if file.path == path]

    def files_of(self, package):
        return [f"/usr/{path}" for path in FILES[package]]

    def has_package(self, package):
        return package in FILES


@pytest.mark.parametrize(
    ("lack", "subject", "expected"),
    [
        ("header", "alsa/asoundlib.h", ["libasound2-dev", "libdssialsacompat-dev, CPATH=/usr/include/dssi"]),
        ("header", "ffi.h", ["libffi-dev", "libbotan-2-dev, CPATH=/usr/include/botan-2/botan"]),
        ("header", "config.h", []),
        ("header", "gadget.h", []),
        ("header", "*", []),
        ("library", "asound", ["libasound2-dev"]),
        ("library", "gadget", [f"libgadget-dev, {OFF_PATH}", "libgadget-dev"]),
        ("pkg-config", "alsa", ["libasound2-dev"]),
        ("cmake-package", "Widget", ["libwidget2-dev"]),
        ("program", "gadget-config", ["libgadget-dev"]),
        ("program", "yacc", ["bison"]),
        ("software", "libffi-devel", ["libffi-dev"]),
        ("software", "python3-gadget-dev", []),
        ("words", "Please check that Gadget is installed", ["libgadget-dev"]),
        ("words", "needs ALSA and libffi", ["libffi-dev", "libasound2-dev", "libffi-dev, libasound2-dev"]),
        (
            "words",
            "Boost (missing: thread",
            ["libboost-thread-dev", "libboost-dev", "libboost-thread-dev, libboost-dev"],
        ),
        ("words", "!?", []),
    ],
)
def test_candidates_come_best_first(lack, subject, expected):
    candidates = Suppliers(Index(), "arm").of(Lack(lack), subject)
    assert [describe(candidate).replace("Debian's ", "") for candidate in candidates] == expected
