"""Ranking the Debian packages that may supply what a build lacks."""

import fnmatch

import pytest

from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_slave.debian.contents import DebianFile
from wheelfarm_slave.debian.suppliers import Suppliers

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
    def __init__(self, files=FILES):
        self._files = files

    def named(self, pattern):
        files = (DebianFile(path, package) for package in self._files for path in self.files_of(package))
        return [file for file in files if fnmatch.fnmatchcase(file.path.rpartition("/")[2].lower(), pattern)]

    def at(self, path):
        return [file for file in self.named("*") if file.path == path]

    def files_of(self, package):
        return [f"/usr/{path}" for path in self._files[package]]

    def has_package(self, package):
        return package in self._files


@pytest.mark.parametrize(
    ("lack", "subject", "expected"),
    [
        ("header", "alsa/asoundlib.h", ["libasound2-dev", "libdssialsacompat-dev, /usr/include/dssi"]),
        ("header", "ffi.h", ["libffi-dev", "libbotan-2-dev, /usr/include/botan-2/botan"]),
        ("header", "config.h", []),
        ("header", "gadget.h", []),
        ("header", "*", []),
        ("library", "asound", ["libasound2-dev"]),
        ("library", "gadget", ["libgadget-dev, /usr/lib/arm/gadget", "libgadget-dev"]),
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
    parts = [(*each.debian_packages, each.include_folder, each.library_folder) for each in candidates]
    assert [", ".join(filter(None, each)) for each in parts] == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"libblas3": ["lib/arm/blas/libblas.so.3"]}, "libblas3"),
        ({"libblas3": ["lib/arm/blas/libblas.so.3"], "libother3": ["lib/arm/libblas.so.3"]}, "libother3"),
        ({"calculator": ["lib/arm/calculator/libblas.so.3"]}, None),
    ],
)
def test_an_alternative_supplies_a_devices_library_and_a_private_copy_does_not(files, expected):
    assert Suppliers(Index(files), "arm").for_device("libblas.so.3") == expected
