"""Naming what differs between two builds of a wheel."""

import zipfile

import pytest

from wheelfarm_master.audits.comparing import differences

RECORD = "sample-1.0.dist-info/RECORD"


def wheel(path, files, year=2020, mode=0o644):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in {**files, RECORD: repr(files)}.items():
            member = zipfile.ZipInfo(name, (year if name == "a" else 2020, 1, 1, 0, 0, 0))
            member.external_attr = (mode if name == "a" else 0o644) << 16
            archive.writestr(member, text)
    return path


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        ({"a": "1", "b": "2"}, {}, []),
        (
            {"a": "9", "c": "2"},
            {},
            ["a: other content", "b: only in the original", "c: only in the new build"],
        ),
        ({"b": "2", "a": "1"}, {}, ["The files are in another order."]),
        ({"a": "1", "b": "2"}, {"year": 2021}, ["a: another date"]),
        ({"a": "1", "b": "2"}, {"mode": 0o600}, ["a: other permissions"]),
    ],
)
def test_the_cause_is_named_and_not_the_record_that_follows_from_it(tmp_path, files, options, expected):
    original = wheel(tmp_path / "original", {"a": "1", "b": "2"})
    assert differences(original, wheel(tmp_path / "rebuilt", files, **options)) == expected
