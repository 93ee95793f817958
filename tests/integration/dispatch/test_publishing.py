"""A published file never changes: rebuilds, build tags and the ARMv6 copy."""

import zipfile
from pathlib import Path

import pytest
from sqlalchemy import select

from tests.support.commands import wheelfarm
from tests.support.refreshing import refresh_project
from tests.support.slaves import queue_job, result_of
from tests.support.wheels import make_elf, make_wheel
from wheelfarm_common.model.states import Reason
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.db.tables import wheels

ARM = "cp311-cp311-linux_armv7l"


@pytest.fixture
def build(farm, connect, tmp_path):
    """A function that builds `a` 1.0 once more, and returns the names of the wheels that it then has."""
    slave = connect()

    def build(content=b"", target="bookworm-armv7l", **wheel):
        job = queue_job(farm, "a", target=target)
        slave.succeed(slave.take(), make_wheel(tmp_path, "a", **{"files": {"a.py": content}} | wheel))
        return [each.filename for each in result_of(farm, job).wheels]

    build.slave = slave
    return build


def published(farm):
    with farm.database.connect() as connection:
        return {row.filename: row for row in connection.execute(select(wheels))}


def test_a_different_rebuild_gets_the_next_tag_and_the_first_file_stays(farm, build):
    assert build(b"1") == ["a-1.0-py3-none-any.whl"]
    first = published(farm)["a-1.0-py3-none-any.whl"]
    assert build(b"2") == ["a-1.0-1-py3-none-any.whl"]
    assert build(b"1") == ["a-1.0-2-py3-none-any.whl"]
    assert published(farm)[first.filename] == first
    assert all(hash_file(path) == path.name for path in farm.files)
    with zipfile.ZipFile(farm.files.path(published(farm)["a-1.0-2-py3-none-any.whl"].sha256)) as archive:
        assert b"Build: 2" in archive.read("a-1.0.dist-info/WHEEL")


def test_an_identical_rebuild_adds_nothing_also_after_a_tagged_one(farm, build):
    assert build(b"1") == build(b"1")
    assert build(b"2") == build(b"2")
    assert len(published(farm)) == len(list(farm.files)) == 2


def test_a_failed_rebuild_leaves_the_published_wheel_alone(farm, build):
    build()
    before, job = published(farm), queue_job(farm, "a", target="bookworm-armv7l")
    build.slave.fail(build.slave.take(), Reason.COMPILE_ERROR)
    assert (result_of(farm, job).reason, published(farm)) == (Reason.COMPILE_ERROR, before)


def test_a_name_is_not_used_again_after_remove(build, environment):
    build()
    wheelfarm(environment, "remove", "a", "--yes")
    assert build() == ["a-1.0-1-py3-none-any.whl"]


def test_a_first_build_is_tagged_when_upstream_has_its_name(upstream, farm, build, tmp_path):
    upstream.add(make_wheel(tmp_path, "a"))
    refresh_project(farm, "a")
    assert build(b"ours") == ["a-1.0-1-py3-none-any.whl"]


def test_an_older_wheel_with_better_tags_is_marked_so_that_the_rebuild_wins(farm, build):
    build(tag=ARM)
    build(tag="cp311-abi3-linux_armv7l")
    build(b"again", tag="cp311-abi3-linux_armv7l")
    assert [name for name, row in published(farm).items() if row.outranks_rebuild] == [f"a-1.0-{ARM}.whl"]


def test_only_a_wheel_that_is_safe_for_armv6_gets_the_copy(build):
    assert build(tag=ARM, files={"a.so": make_elf("armv7l")}) == [f"a-1.0-{ARM}.whl"]
    assert build(tag=ARM, files={"a.so": make_elf("armv6l")}) == [
        f"a-1.0-1-{ARM}.whl",
        "a-1.0-1-cp311-cp311-linux_armv6l.whl",
    ]


def test_the_same_bytes_for_two_targets_are_stored_once(farm, build):
    assert build() == build(target="trixie-armv7l")
    assert len(list(farm.files)) == 1


@pytest.fixture
def tagging(environment, request):
    """Name it before `farm`."""
    home = Path(environment["WHEELFARM_HOME"])
    home.mkdir(exist_ok=True)
    (home / "wheelfarm.toml").write_text(request.param)


@pytest.mark.parametrize(
    ("tagging", "tagged"),
    [
        ("always_tag = true\n[targets.trixie-armv7l]\nalways_tag = false", "bookworm-armv7l"),
        ("[targets.trixie-armv7l]\nalways_tag = true", "trixie-armv7l"),
    ],
    indirect=["tagging"],
)
def test_always_tag_tags_a_first_build_unless_the_target_says_otherwise(tagging, tagged, build):
    for target in ("bookworm-armv7l", "trixie-armv7l"):
        expected = ["a-1.0-1-py3-none-any.whl" if target == tagged else "a-1.0-py3-none-any.whl"]
        assert build(b"1", target) == build(b"1", target) == expected
