"""Choosing a device's wheels by a hashed requirements.txt."""

import pytest

from tests.support.wheels import make_wheel
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.building.locked_wheels import LockedWheel, choose_wheels

TARGET = BUILT_IN_TARGETS["bookworm-armv7l"]


def pin(requirement, *wheels):
    return " \\\n    ".join(
        [requirement, *(f"--hash=sha256:{LockedWheel.of_file(each).sha256}" for each in wheels)]
    )


def choose(folder, *lines, present=(), encoding="utf-8"):
    (folder / "requirements.txt").write_text("\n".join(lines), encoding=encoding, newline="\r\n")
    return [wheel.path for wheel in choose_wheels(folder, TARGET, list(map(LockedWheel.of_file, present)))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_best_listed_wheel_for_the_target_is_chosen(tmp_path, encoding):
    pure, other = make_wheel(tmp_path, "a"), make_wheel(tmp_path, "a", tag="cp311-cp311-linux_aarch64")
    compiled, _unlisted = (make_wheel(tmp_path, "a", tag="cp311-cp311-linux_armv7l", build=n) for n in (1, 2))
    lines = [
        "# A comment",
        pin("A==1.0", pure, other, compiled),
        'b==1 ; python_version == "3.13" --hash=sha256:00',
    ]
    assert choose(tmp_path, *lines, encoding=encoding) == [compiled]


def test_a_wheel_with_another_hash_is_refused(tmp_path):
    line = pin("a==1.0", make_wheel(tmp_path, "a"))
    make_wheel(tmp_path, "a", summary="Replaced")
    with pytest.raises(FarmError, match=r"no wheel of a==1\.0 for bookworm-armv7l with a listed hash"):
        choose(tmp_path, line)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dependencies": ["c"]}, "needs c, and no pinned wheel"),
        ({"dependencies": ["b>=2"]}, "needs b>=2"),
        ({"dependencies": ["b[more]"]}, "b-1.0-py3-none-any.whl needs c"),
        ({"requires_python": ">=3.12"}, "needs Python >=3.12"),
    ],
)
def test_pins_that_pip_would_not_install_are_refused(tmp_path, fields, cause):
    b = make_wheel(tmp_path, "b", dependencies=['c; extra == "more"'])
    with pytest.raises(FarmError, match=cause):
        choose(tmp_path, pin("a==1.0", make_wheel(tmp_path, "a", **fields)), pin("b==1.0", b))


def test_what_the_environment_starts_with_serves_until_a_pin_replaces_it(tmp_path):
    seed, newer = make_wheel(tmp_path / "seeds", "setuptools", "66"), make_wheel(tmp_path, "setuptools", "80")
    a = make_wheel(tmp_path, "a", dependencies=["setuptools"])
    assert choose(tmp_path, pin("a==1.0", a), present=[seed]) == [seed, a]
    assert choose(tmp_path, pin("a==1.0", a), pin("setuptools==80", newer), present=[seed]) == [newer, a]
