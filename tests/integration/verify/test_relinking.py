"""Wheels that are rewritten before they are published: tags, run paths and bundled libraries."""

import zipfile

import pytest

from tests.support.prebuilt import EXTENSION, NATIVE_TAG
from tests.support.slots import NATIVE
from wheelfarm_slave.verify.verdict import Verdict

SOURCES = {"fast.c": EXTENSION, "answer.c": "long answer(void) { return 42; }"}
WITH_YAML = {
    "fast.c": EXTENSION,
    "answer.c": "long yaml_get_version_string(); long answer() { return yaml_get_version_string(); }",
}


def test_a_binary_in_a_wheel_for_any_platform_brings_the_platforms_tag(prebuilt):
    files = prebuilt.compile("$CC answer.c -o helper.so", SOURCES)
    assert prebuilt.verify(files).path.name == f"gadget-1.0-py3-none-{NATIVE.platform}.whl"


@pytest.mark.parametrize(
    ("library", "linking"),
    [
        ("gadget/libanswer.so", "-Lgadget -lanswer"),
        ("gadget/lib/libanswer.so", "-Lgadget/lib -lanswer -Wl,-rpath,/build/gadget/lib"),
        ("gadget/libanswer.so -Wl,-soname,libanswer.so.1", "-Lgadget -lanswer"),
        ("gadget/libanswer.so", "/build/gadget/libanswer.so"),
    ],
    ids=["no run path", "run path into the build", "another soname", "absolute path"],
)
def test_an_extension_finds_a_library_inside_its_wheel(prebuilt, library, linking):
    script = f"mkdir -p gadget/lib; $CC answer.c -o {library}; $CC fast.c {linking} -o gadget/fast.so"
    files = prebuilt.compile(script, SOURCES)
    assert prebuilt.judge(files, tag=NATIVE_TAG, check="import gadget.fast") == Verdict()


def test_a_wheel_that_finds_its_library_is_left_as_it_is(prebuilt):
    script = "$CC answer.c -o libanswer.so; $CC fast.c -L. -lanswer -Wl,-rpath,'$ORIGIN/.' -o fast.so"
    files = prebuilt.compile(script, SOURCES)
    with zipfile.ZipFile(prebuilt.verify(files, tag=NATIVE_TAG).path) as wheel:
        assert wheel.read("fast.so") == files["fast.so"]


def test_a_bundled_library_needs_no_package_and_brings_its_licence(prebuilt):
    files = prebuilt.compile("$CC fast.c answer.c -lyaml -o fast.so", WITH_YAML, ["libyaml-dev"])
    options = {"tag": NATIVE_TAG, "packages": ["libyaml-dev"], "check": "import fast"}
    assert prebuilt.judge(files, **options) == Verdict(("libyaml-0-2",))
    first, second = (prebuilt.verify(files, bundle_libraries=True, **options) for _ in range(2))
    assert first.verdict == Verdict()
    assert "libyaml-0.so.2" in first.linked
    assert first.path.read_bytes() == second.path.read_bytes()
    with zipfile.ZipFile(first.path) as wheel:
        assert b"Permission is hereby" in wheel.read(
            "gadget-1.0.dist-info/licenses/debian/libyaml-0-2/copyright"
        )
