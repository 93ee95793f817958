"""One name for each library, and what Debian's control files say."""

import pytest

from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.debian.names import library_name
from wheelfarm_slave.debian.relations import dependency_closure, installed_dependencies, installed_sources
from wheelfarm_slave.roots.unpacking import STATUS
from wheelfarm_slave.sandbox.root import Root


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("sdl_ttf", ["libSDL2_ttf-2.0.so.0", "SDL2_ttf", "SDL2_ttf.pc", "libsdl2-ttf-dev", "SDL_ttf.h"]),
        ("usb", ["/usr/lib/libusb-1.0.so.0", "libusb-1.0-0-dev", "libusb.h", "libusb-devel"]),
        ("x264", ["libx264.so.164", "libx264-dev"]),
        ("openssl", ["OpenSSL", "openssl.pc"]),
    ],
)
def test_all_spellings_of_a_library_have_one_name(name, spellings):
    assert set(map(library_name, spellings)) == {name}


def test_the_closure_follows_first_choices_only(tmp_path):
    (tmp_path / STATUS).parent.mkdir(parents=True)
    (tmp_path / STATUS).write_text(
        "Package: a\nPre-Depends: b (>= 1)\nDepends: c:any | d\nDescription: A\n Depends: x\n\n"
        "Package: b\nSource: bee (1.0)\nDepends: a,\n e\n\nPackage: f\n"
    )
    root = Root(BUILT_IN_TARGETS["bookworm-armv7l"], (tmp_path,))
    assert dependency_closure(installed_dependencies(root), "a") == {"a", "b", "c", "e"}
    assert installed_sources(root) == {"a": ("a", ""), "b": ("bee", "1.0"), "f": ("f", "")}
