"""Which wheels `prune` removes by age and disuse."""

from datetime import UTC, datetime, timedelta

import pytest

from wheelfarm_master.index.expiry import BuiltWheel, Expiry, expired

NOW = datetime(2026, 6, 1, tzinfo=UTC)


def wheel(version, age, *, used=None, build=0, usable=True):
    last_download = None if used is None else (NOW - timedelta(days=used)).date()
    published = NOW - timedelta(days=age)
    return BuiltWheel(0, "a", version, "t", f"{version}-{build}", 1, build, published, last_download, usable)


def gone(wheels, **limits):
    return [each.filename for each in expired(wheels, Expiry(**limits), NOW)]


HISTORY = [
    wheel("1", 400, used=5),
    wheel("2", 300, used=100),
    wheel("3", 40),
    wheel("4", 10),
    wheel("10", 200),
]


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"older_than_days": 100}, ["1-0", "2-0"]),
        ({"unused_days": 30}, ["2-0", "3-0"]),
        ({"older_than_days": 100, "unused_days": 30}, ["2-0"]),
        ({"unused_days": 30, "keep_releases": 0}, ["2-0", "3-0", "10-0"]),
        ({"unused_days": 30, "keep_releases": 3}, ["2-0"]),
    ],
)
def test_a_wheel_goes_when_it_meets_every_limit_and_is_not_among_the_newest(limits, expected):
    assert gone(HISTORY, **limits) == expected


def test_the_release_that_is_kept_is_the_one_that_installers_take():
    wheels = [wheel("1", 99), wheel("2", 99, usable=False), wheel("3rc1", 99)]
    assert gone(wheels, older_than_days=1) == ["2-0", "3rc1-0"]


def test_a_rebuild_stays_as_long_as_an_earlier_build_does():
    wheels = [wheel("1", 99), wheel("1", 98, build=1, used=1), wheel("1", 97, build=2)]
    assert gone(wheels, unused_days=30, keep_releases=0) == ["1-0"]


def test_a_release_that_upstream_deleted_is_kept_when_the_project_has_no_other():
    wheels = [wheel("1", 99, usable=False), wheel("2", 99, usable=False)]
    assert gone(wheels, older_than_days=1) == ["1-0"]
    assert gone([wheel("0.9", 99), *wheels], older_than_days=1, keep_releases=2) == ["1-0"]
