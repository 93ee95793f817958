"""Copies of a wheel under a build tag or another platform."""

import zipfile

import pytest
from installer.sources import WheelFile

from tests.support.wheels import make_elf, make_wheel
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.targets import Target
from wheelfarm_common.wheels.checks import check_wheel
from wheelfarm_common.wheels.retag import retag

ARMV6 = Target("raspios-armv6l", "bookworm", "armv6l", "3.11.2", "2.36")
WHEEL = "sample-1.0.dist-info/WHEEL"


def test_a_build_tag_reaches_the_filename_wheel_and_record(tmp_path):
    source = make_wheel(tmp_path, tag="py2.py3-none-any", build=1)
    filename = retag(source, source.name, tmp_path / "copy", build_number=2)
    assert filename == "sample-1.0-2-py2.py3-none-any.whl"
    copy = (tmp_path / "copy").rename(tmp_path / filename)
    lines = zipfile.ZipFile(copy).read(WHEEL).decode().splitlines()
    assert lines[-3:] == ["Build: 2", "Tag: py2-none-any", "Tag: py3-none-any"]
    assert "Build: 1" not in lines
    with WheelFile.open(copy) as wheel:
        wheel.validate_record()


def test_another_platform_keeps_the_build_tag_and_the_code(tmp_path):
    binary = make_elf("armv6l")
    source = make_wheel(tmp_path, tag="cp311-cp311-linux_armv7l", build=3, files={"a.so": binary})
    filename = retag(source, source.name, tmp_path / "copy", platform="linux_armv6l")
    assert filename == "sample-1.0-3-cp311-cp311-linux_armv6l.whl"
    check_wheel(tmp_path / "copy", filename=filename, project="sample", version="1.0", target=ARMV6)
    with zipfile.ZipFile(tmp_path / "copy") as copy, zipfile.ZipFile(source) as original:
        assert copy.read("a.so") == binary
        assert [(each.filename, each.date_time, each.external_attr) for each in copy.infolist()] == [
            (each.filename, each.date_time, each.external_attr) for each in original.infolist()
        ]


def test_the_same_copy_has_the_same_bytes(tmp_path):
    source = make_wheel(tmp_path)
    for name in ("first", "second"):
        retag(source, source.name, tmp_path / name, build_number=1)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_a_signature_of_the_old_record_is_dropped(tmp_path):
    source = make_wheel(tmp_path, tampered={"sample-1.0.dist-info/RECORD.jws": "{}"})
    retag(source, source.name, tmp_path / "copy", build_number=1)
    assert not [name for name in zipfile.ZipFile(tmp_path / "copy").namelist() if name.endswith(".jws")]


def test_a_full_disk_is_not_blamed_on_the_wheel(tmp_path):
    source = make_wheel(tmp_path)
    with pytest.raises(OSError, match="No space"):
        retag(source, source.name, "/dev/full", build_number=1)


def test_a_damaged_source_is_refused(tmp_path):
    (tmp_path / "source").write_bytes(b"not a zip file")
    with pytest.raises(InvalidWheelError):
        retag(tmp_path / "source", "sample-1.0-py3-none-any.whl", tmp_path / "copy", build_number=1)
