"""The checks that stand between a wheel and the index."""

import contextlib
import os
import random
import struct
import tracemalloc
import zipfile

import pytest

from tests.support.wheels import ARMV6_ATTRIBUTES, make_elf, make_wheel
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.targets import BUILT_IN_TARGETS, Target
from wheelfarm_common.wheels import archive
from wheelfarm_common.wheels.checks import check_wheel
from wheelfarm_common.wheels.elf import asks_about_processor

ARMV7 = BUILT_IN_TARGETS["bookworm-armv7l"]
ARMV6 = Target("raspios-armv6l", "bookworm", "armv6l", "3.11.2", "2.36")
NATIVE_TAG = "cp311-cp311-linux_armv7l"
INFO = "sample-1.0.dist-info"


def check(path, **changes):
    return check_wheel(
        path, **{"filename": path.name, "project": "sample", "version": "1.0", "target": ARMV7} | changes
    )


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o120777 << 16
    return member


def test_a_good_wheel_gives_its_metadata(tmp_path):
    path = make_wheel(tmp_path, dependencies=["one>=2", "two; extra == 'x'"], requires_python=">=3.8")
    checked = check(path)
    assert checked.metadata == zipfile.ZipFile(path).read(f"{INFO}/METADATA")
    assert (checked.summary, checked.requires_python) == ("A sample", ">=3.8")
    assert checked.dependencies == ("one>=2", "two; extra == 'x'")
    assert not checked.safe_for_armv6


def test_any_spelling_of_the_release_is_accepted(tmp_path):
    path = make_wheel(tmp_path, "Some.Thing", "1!2.0", tag="py2.py3-none-any")
    assert check(path, project="some-thing", version="1!2.0.0").has_files


def test_a_summary_loses_its_control_characters(tmp_path):
    assert check(make_wheel(tmp_path, summary="a\x1b[31m\x00b")).summary == "ab"


def test_a_wheel_that_only_brings_dependencies_is_not_empty(tmp_path):
    assert not check(make_wheel(tmp_path, files={}, dependencies=["other"])).has_files


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "other"}, "filename says other 1.0"),
        ({"version": "1.1"}, "filename says sample 1.1"),
        ({"tag": "cp312-cp312-linux_armv7l"}, "can't install"),
        ({"tag": "cp311-cp311-linux_aarch64"}, "can't install"),
        ({"tag": "py2-none-any"}, "can't install"),
        ({"metadata": "Name: other\nVersion: 1.0\n"}, "METADATA says other"),
        ({"metadata": "Name: sample\nVersion: 2\n"}, "METADATA says sample 2"),
        ({"metadata": "Name: sample\nName: other\nVersion: 1.0\n"}, "Name 2 times"),
        ({"metadata": "Name: sample\nVersion: 1.0\n\n" + "x" * 2**24}, "METADATA is over the limit"),
        ({"metadata": "Name: sample\nVersion: 1.0\n" + "A: b\n" * 2**18}, "headers over the limit"),
        ({"dependencies": ["x" * 5000]}, "dependency over the limit"),
        ({"wheel_file": "Wheel-Version: 1.0\nTag: py2-none-any\n"}, "disagree"),
        ({"wheel_file": "Wheel-Version: 1.0\nTag: nonsense\n"}, "malformed tag"),
        ({"wheel_file": "Wheel-Version: 1.0\nTag: " + "-".join(["a." * 999 + "a"] * 3)}, "malformed tag"),
        ({"wheel_file": "Wheel-Version: 2.0\nTag: py3-none-any\n"}, "not version 1"),
        ({"files": {}}, "empty"),
        ({"files": {}, "dependencies": ["pytest; extra == 'test'"]}, "empty"),
        ({"files": {"../out.py": ""}}, "unsafe path"),
        ({"files": {"a/../../out.py": ""}}, "unsafe path"),
        ({"files": {"/etc/out.py": ""}}, "unsafe path"),
        ({"files": {"a\\b.py": ""}}, "unsafe path"),
        ({"files": {"a//b.py": ""}}, "unsafe path"),
        ({"files": {"a": "", "a.py": "", "a/b": ""}}, "as a file and as a folder"),
        ({"files": {"other-1.0.dist-info/METADATA": ""}}, "2 .dist-info folders"),
        ({"files": {"sample-1.0.data/elsewhere/a": ""}}, "none of the places"),
        ({"tampered": {"sample.py": "changed"}}, "hash and size"),
        ({"tampered": {"added.py": ""}}, "does not list added.py"),
        ({"files": {"a": "", "b": ""}, "tampered": {"b": None}}, "does not hold"),
        ({"tampered": {f"{INFO}/RECORD": None}}, "has no sample-1.0.dist-info/RECORD"),
        ({"tampered": {f"{INFO}/RECORD": "sample.py,md5=abc,1\n"}}, "no sha256"),
        ({"tampered": {f"{INFO}/RECORD": "sample.py\n"}}, "Line 1"),
        ({"tampered": {f"{INFO}/RECORD": b"\xff"}}, "malformed"),
        ({"tampered": {link("link"): "sample.py"}}, "symbolic link"),
        ({"tampered": {zipfile.ZipInfo("sample.py"): ""}}, "twice"),
        ({"compression": zipfile.ZIP_BZIP2}, "other than deflate"),
        ({"files": {"a.so": make_elf("x86_64")}}, "64-bit x86_64"),
        ({"files": {"data": make_elf("aarch64")}, "tag": NATIVE_TAG}, "64-bit aarch64"),
        ({"files": {"a/helper": make_elf("x86_64")}}, "64-bit x86_64"),
        ({"files": {"sample-1.0.data/scripts/a": make_elf("aarch64")}}, "64-bit aarch64"),
        ({"files": {"a/b.so.1": make_elf("aarch64"), "a/helper": make_elf()}}, "64-bit aarch64"),
        ({"files": {"a.so": make_elf(flags=0x05000200)}}, "soft-float"),
        ({"files": {"a.so": make_elf(flags=0x04000000)}}, "old ARM ABI"),
        ({"files": {"a.so": make_elf(attributes={6: 14})}}, "ARMv8"),
        ({"files": {"a.so": make_elf()[:60]}}, "not a valid ELF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_wheel_is_refused(tmp_path, arguments, message):
    with pytest.raises(InvalidWheelError, match=message):
        check(make_wheel(tmp_path, **arguments))


@pytest.mark.parametrize(
    "filename", ["", "sample.whl", "../sample-1.0-py3-none-any.whl", "sample-x-py3-none-any.whl"]
)
def test_a_malformed_filename_is_refused(tmp_path, filename):
    with pytest.raises(InvalidWheelError, match="not a wheel's filename"):
        check(make_wheel(tmp_path), filename=filename)


def test_what_is_not_a_file_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in ("pipe", "absent", "."):
        with pytest.raises(InvalidWheelError):
            check(tmp_path / name, filename="sample-1.0-py3-none-any.whl")


@pytest.mark.parametrize(
    ("files", "safe"),
    [
        ({"a.so": make_elf("armv6l")}, True),
        ({"a.so": make_elf(attributes=ARMV6_ATTRIBUTES | {6: 9})}, True),
        ({"a.so": make_elf("armv6l", padding=33 * 2**20)}, True),
        ({"a.so": make_elf("armv7l")}, False),
        ({"a.so": make_elf("armv6l"), "b.so": make_elf("armv7l")}, False),
        ({"a.so": make_elf("armv6l"), "b.a": b"!<arch>\n"}, False),
        ({"a.so": make_elf(attributes=ARMV6_ATTRIBUTES | {6: 8})}, False),
        ({"a.so": make_elf(attributes=ARMV6_ATTRIBUTES | {9: 2})}, False),
        ({"a.so": make_elf(attributes=ARMV6_ATTRIBUTES | {10: 3})}, False),
        ({"a.so": make_elf(attributes=ARMV6_ATTRIBUTES | {12: 1})}, False),
        ({"a.so": make_elf(attributes={6: 6}, flags=0x05000000)}, False),
        ({"a.so": make_elf(attributes={})}, False),
        ({"a.py": ""}, False),
    ],
)
def test_only_attributes_prove_a_wheel_safe_for_armv6(tmp_path, files, safe):
    assert check(make_wheel(tmp_path, tag=NATIVE_TAG, files=files)).safe_for_armv6 is safe


@pytest.mark.parametrize("probe", [b"getauxval", b"/proc/self/auxv", b"/proc/cpuinfo"])
def test_code_for_a_newer_processor_passes_only_in_a_file_that_asks_for_it(tmp_path, probe):
    armv8 = make_elf(attributes={6: 14})
    checked = check(make_wheel(tmp_path, tag=NATIVE_TAG, files={"a.so": armv8 + probe, "b.so": make_elf()}))
    assert (checked.adaptive_binaries, checked.safe_for_armv6) == (("a.so",), False)
    with pytest.raises(InvalidWheelError, match=r"b\.so needs an ARMv8"):
        check(make_wheel(tmp_path, tag=NATIVE_TAG, files={"a.so": armv8 + probe, "b.so": armv8}))
    with pytest.raises(InvalidWheelError, match="soft-float"):
        check(make_wheel(tmp_path, tag=NATIVE_TAG, files={"a.so": make_elf(flags=0x05000200) + probe}))
    assert asks_about_processor(bytes([byte]) for byte in b"padding " + probe)


def test_an_armv6_target_refuses_armv7_code(tmp_path):
    path = make_wheel(tmp_path, tag="cp311-cp311-linux_armv6l", files={"a.so": make_elf("armv7l")})
    with pytest.raises(InvalidWheelError, match="more than an ARMv6"):
        check(path, target=ARMV6)


def test_a_bomb_is_refused_by_its_declared_size(tmp_path):
    path = make_wheel(tmp_path)
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.index(b"PK\x01\x02") + 24, 2**31)
    path.write_bytes(content)
    with pytest.raises(InvalidWheelError, match="unpacks to"):
        check(path)


@pytest.mark.parametrize(("limit", "value"), [("MAX_MEMBERS", 50), ("MAX_DIRECTORY_BYTES", 1000)])
def test_too_long_a_list_of_files_is_refused(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(archive, limit, value)
    with pytest.raises(InvalidWheelError, match=f"limit of {value}"):
        check(make_wheel(tmp_path, files={f"{number}.py": "" for number in range(51)}))


def test_a_large_member_is_never_held_in_memory(tmp_path):
    path = make_wheel(tmp_path, files={"data": bytes(64 * 2**20)})
    tracemalloc.start()
    try:
        check(path)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def mutated(content, generator):
    changed = bytearray(content)
    for _ in range(generator.randint(1, 4)):
        start = generator.randrange(len(changed))
        replacement = generator.choice([b"\0", b"\xff" * 4, generator.randbytes(1), generator.randbytes(2)])
        changed[start : start + generator.choice([len(replacement)] * 5 + [0, 9])] = replacement
    return bytes(changed)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_mutated_archive_is_refused_or_still_holds_the_same_files(tmp_path, compression):
    generator = random.Random(compression)
    path = make_wheel(tmp_path, files={"a.so": make_elf()}, compression=compression)
    original, expected = path.read_bytes(), check(path)
    for _ in range(1500):
        path.write_bytes(mutated(original, generator))
        with contextlib.suppress(InvalidWheelError):
            assert check(path) == expected


@pytest.mark.parametrize("member", ["a.so", "METADATA", "WHEEL", "RECORD"])
def test_a_mutated_member_raises_only_the_wheel_error(tmp_path, member):
    generator = random.Random(member)
    with zipfile.ZipFile(make_wheel(tmp_path, files={"a.so": make_elf()})) as good:
        original = good.read(member if member == "a.so" else f"{INFO}/{member}")
    refused = 0
    for _ in range(400):
        content = mutated(original, generator)
        arguments = {
            "a.so": {"files": {"a.so": content}},
            "METADATA": {"metadata": content},
            "WHEEL": {"wheel_file": content},
            "RECORD": {"tampered": {f"{INFO}/RECORD": content}},
        }
        try:
            check(make_wheel(tmp_path, **{"files": {"a.so": make_elf()}} | arguments[member]))
        except InvalidWheelError:
            refused += 1
    assert refused > 50


def test_a_helper_program_for_another_board_stays_in_the_wheel(tmp_path):
    files = {"a/pulse": make_elf(), "a/pulse64": make_elf("aarch64"), "a/pc/pulse": make_elf("x86_64")}
    checked = check(make_wheel(tmp_path, tag=NATIVE_TAG, files=files))
    assert (checked.binaries, checked.foreign_helpers) == (("a/pulse",), ("a/pulse64", "a/pc/pulse"))
