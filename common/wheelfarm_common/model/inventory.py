"""What went into a wheel, as its slave records it for audits, bills of materials and provenance."""

import re
from dataclasses import field
from enum import StrEnum

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import Recipe

_HASH_IN_NAME = re.compile(r"-[0-9a-f]{8}(?=\.)")


class Linkage(StrEnum):
    DYNAMIC = "dynamic"
    """The device's own copy is loaded, so an update of the device reaches the wheel."""
    OPENED = "opened"
    """The same, but the wheel's code opens it by name, or its recipe names it."""
    STATIC = "static"
    """Its code is inside one of the wheel's binaries. Only a rebuild updates it."""
    BUNDLED = "bundled"
    """The wheel has a copy of the shared library. Only a rebuild updates it."""


@frozen
class Library:
    name: str
    """Its file's, such as libssl.so.3 or libssl.a. Empty when only the package is known."""
    linkage: Linkage
    package: str | None = None
    """The Debian package that has such a library."""
    version: str | None = None
    """That package's. None when the code is the project's own copy, or the version was not recorded."""
    source: str | None = None
    """The package's source package, which is what advisories name."""
    development_package: str | None = None
    """The one that had the static archive."""
    source_version: str | None = None
    """The source package's version, where it is not the package's."""
    suite: str | None = None
    """The later Debian release from whose source package the farm built it. None for the target's own."""

    @property
    def is_inside(self) -> bool:
        return self.linkage in (Linkage.STATIC, Linkage.BUNDLED)


@frozen
class Inventory:
    source_filename: str
    source_sha256: str
    patches: dict[str, str] = field(default_factory=dict)
    """The sha256 of each, by its name."""
    libraries: tuple[Library, ...] = ()
    crates: tuple[str, ...] = ()
    """As name@version."""
    debian_packages: dict[str, str] = field(default_factory=dict)
    """The version of every package in the build root. Empty for a wheel with no compiled code."""
    recipe: Recipe | None = None
    """All that the last try ran with, repairs included, but for the text of its patches and its check."""
    image_digest: str = ""
    """Of the target's container image, as sha256:HEX."""


def original_name(bundled: str) -> str:
    """A bundled library's filename, without the hash that auditwheel and the farm put into it."""
    return _HASH_IN_NAME.sub("", bundled, count=1)


# Those of the libraries that come with Python whose packages are not named after them.
_IRREGULAR_PACKAGES = {
    **dict.fromkeys(("libm", "libdl", "librt", "libpthread", "libutil", "libresolv", "libmvec"), "libc6"),
    "libz": "zlib1g",
    "libbz2": "libbz2-1.0",
    "libcrypto": "libssl{}",
    "libpanelw": "libncursesw{}",
}


def likely_package(filename: str) -> str | None:
    """The package that Debian's policy would name after a shared library: libfoo2 for libfoo.so.2."""
    match = re.fullmatch(r"(lib.+?)\.so\.(\d+)[.\d]*", filename)
    if match is None:
        return None
    stem, major = match[1].lower().replace("_", "-"), match[2]
    if stem in _IRREGULAR_PACKAGES:
        return _IRREGULAR_PACKAGES[stem].format(major)
    return f"{stem}-{major}" if stem[-1].isdigit() else f"{stem}{major}"
