"""A stored wheel that is cut short, altered or missing is never served, and never passes for healthy."""

import os

import pytest
from sqlalchemy import update

from tests.support.commands import wait_for, wheelfarm, wheelfarm_json
from tests.support.records import Records
from tests.support.site import publish, serving
from tests.support.threads import in_background
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.db.tables import wheels
from wheelfarm_master.index.export import write_export
from wheelfarm_master.index.stored_wheels import scan_store
from wheelfarm_master.reports.farm_status import farm_status
from wheelfarm_master.runtime.periodic_tasks import run_store_scans
from wheelfarm_master.web import wheel_files

WHEEL = "sample-1.0-py3-none-any.whl"


def cut_short(path):
    os.truncate(path, 100)


def alter(path):
    with path.open("r+b") as file:
        file.write(b"XX")


def alter_and_keep_the_time(path):
    before = path.stat()
    alter(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGE = [cut_short, alter, alter_and_keep_the_time, os.unlink]


def damaged(farm):
    with farm.database.connect() as connection:
        return farm_status(connection, farm.settings).damaged_wheels


def test_the_web_process_withdraws_it_and_serves_it_again_once_it_is_back(farm):
    stored = publish(farm)
    publish(farm, version="0.9")
    content = stored.read_bytes()
    with serving(farm) as site:
        url = site.files("sample")[WHEEL]["url"]
        for damage in DAMAGE:
            assert site.get(url).content == content
            wait_for(lambda: WHEEL in site.files("sample"))
            damage(stored)
            assert [site.get(url, method).status_code for method in ("GET", "HEAD")] == [500, 500]
            assert site.get(url, range="bytes=0-9").status_code == 500
            assert damaged(farm) == (WHEEL,)
            wait_for(lambda: WHEEL not in site.files("sample"))
            page = site.get("project/sample/").text
            assert f"{WHEEL} is missing or damaged" in page
            assert stored.name not in page
            stored.write_bytes(content)


@pytest.mark.parametrize("headers", [{}, {"range": "bytes=0-"}, {"range": "bytes=1-"}])
def test_no_part_of_a_damaged_large_wheel_is_served(farm, headers):
    # The store's size is what counts, so zeros after the end of the archive stand in for a large one.
    small = publish(farm)
    large = farm.files.spool / "large"
    large.write_bytes(small.read_bytes().ljust(33 * 2**20, b"\0"))
    sha256 = hash_file(large)
    farm.files.add(large, sha256)
    Records(farm).execute(update(wheels).values(sha256=sha256, size=large.stat().st_size))
    scan_store(farm.database, farm.files)
    with serving(farm) as site:
        url = site.files("sample")[WHEEL]["url"]
        assert site.get(url, range="bytes=0-1").content == b"PK"
        alter_and_keep_the_time(farm.files.path(sha256))
        assert site.get(url, **headers).status_code == 500


@pytest.mark.parametrize("damage", [cut_short, alter_and_keep_the_time])
def test_the_export_neither_lists_nor_takes_it(farm, tmp_path, damage):
    stored, export = publish(farm), tmp_path / "export"
    scan_store(farm.database, farm.files)
    damage(stored)
    with pytest.raises(FarmError, match=WHEEL):
        write_export(farm, export)
    assert not list(export.glob("files/*/*"))
    assert WHEEL not in (export / "simple/sample/index.html").read_text()


@pytest.mark.parametrize("damage", [alter, os.unlink])
def test_an_exported_wheel_outlasts_damage_to_the_store(farm, tmp_path, damage):
    stored, export = publish(farm), tmp_path / "export"
    write_export(farm, export)
    damage(stored)
    assert hash_file(export / "files" / stored.name / WHEEL) == stored.name
    with pytest.raises(FarmError, match=WHEEL):
        write_export(farm, export)
    assert hash_file(export / "files" / stored.name / WHEEL) == stored.name


def test_a_running_master_notices_by_itself(farm):
    alter(publish(farm))
    with in_background(run_store_scans, farm):
        wait_for(lambda: damaged(farm))


def test_status_and_show_find_it_with_no_master_running(farm, environment):
    cut_short(publish(farm))
    assert "missing or damaged" in wheelfarm(environment, "show", "sample", status=1).stdout
    alter(publish(farm, "other"))
    (problem,) = wheelfarm_json(environment, "status")["problems"][1:]
    assert problem["kind"] == "damaged-wheel"
    assert "other-1.0-py3-none-any.whl and 1 more" in problem["cause"]


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        *[("bytes=2-4", range(2, 5)), ("bytes=0-0", range(1)), ("bytes=7-", range(7, 10))],
        *[("bytes=7-99", range(7, 10)), ("bytes=-3", range(7, 10)), ("bytes=-99", range(10))],
        *[("bytes=10-", range(0)), ("bytes=-0", range(0)), ("bytes=-", None), ("bytes=1-2,4-5", None)],
    ],
)
def test_ranges(header, expected):
    assert wheel_files.requested_range(header, 10) == expected
