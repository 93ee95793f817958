"""The static export: writing it, checking it and keeping it current."""

import os
import shutil

import pytest
from sqlalchemy import text

from tests.support.commands import wait_for
from tests.support.refreshing import refresh_project
from tests.support.site import JSON, kept_current, publish
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.specs import Spec
from wheelfarm_master.index.export import Export, write_export
from wheelfarm_master.index.withdrawals import remove_wheels, set_yank

WHEEL = "sample-1.0-py3-none-any.whl"


def export_differences(farm, folder):
    parts = Export(folder, farm.database, farm.files, farm.settings, thorough=True).parts()
    return [difference.description for part in parts for difference in part()]


@pytest.fixture
def export(tmp_path):
    return tmp_path / "export"


def holds(path, words):
    return path.exists() and words in path.read_text()


def test_it_has_the_served_pages_and_wheels_readable_by_all(farm, upstream, site, export):
    upstream.add("sample-1.0.tar.gz")
    stored = publish(farm)
    site.page("sample")
    umask = os.umask(0o077)
    try:
        assert write_export(farm, export) > 0
    finally:
        os.umask(umask)
    for path in ("simple/", "simple/sample/", "bookworm-x86_64/simple/sample/", "trixie-armv7l/simple/"):
        assert (export / path / "index.html").read_bytes() == site.get(path).content
        assert (export / path / "index.json").read_bytes() == site.get(path, accept=JSON).content
    assert (export / "files" / stored.name / WHEEL).read_bytes() == stored.read_bytes()
    assert all(path.stat().st_mode & 0o004 for path in [export, *export.rglob("[!.]*")])
    assert write_export(farm, export) == 0


def test_a_page_is_replaced_whole_under_a_reader_and_gets_a_later_time(farm, export):
    publish(farm)
    write_export(farm, export)
    page = export / "simple/sample/index.html"
    before, time = page.read_text(), page.stat().st_mtime
    with page.open() as reader:
        publish(farm, version="2.0")
        write_export(farm, export)
        assert reader.read() == before != page.read_text()
    assert int(page.stat().st_mtime) > int(time)


def test_differences_are_listed_and_mended_and_other_files_left_alone(farm, export):
    stored = publish(farm)
    write_export(farm, export)
    (export / "robots.txt").touch()
    (export / "simple/sample/index.json").write_text("{")
    (export / "files" / stored.name / WHEEL).unlink()
    (export / "files" / stored.name / "extra.whl").touch()
    (export / "files" / ("0" * 64)).mkdir()
    shutil.copytree(export / "simple/sample", export / "simple/gone")
    shutil.copytree(export / "trixie-armv7l", export / "retired")
    differences = sorted(export_differences(farm, export))
    assert differences == sorted(
        [
            "simple/sample/index.json in the export differs from the farm's",
            f"files/{stored.name}/{WHEEL} is missing from the export",
            f"files/{stored.name}/extra.whl does not belong in the export",
            f"files/{'0' * 64} does not belong in the export",
            "simple/gone does not belong in the export",
            "retired/simple does not belong in the export",
        ]
    )
    assert write_export(farm, export) == len(differences)
    assert export_differences(farm, export) == []
    assert (export / "robots.txt").exists()


def test_an_altered_copy_and_an_earlier_releases_hard_link_are_replaced(farm, export):
    stored = publish(farm)
    write_export(farm, export)
    copy = export / "files" / stored.name / WHEEL
    copy.unlink()
    copy.hardlink_to(stored)
    assert write_export(farm, export) == 1
    assert not copy.samefile(stored)
    copy.write_bytes(bytes(copy.stat().st_size))
    assert write_export(farm, export) == 1
    assert copy.read_bytes() == stored.read_bytes()


def test_a_folder_that_it_would_damage_is_refused(farm, export):
    precious = export / "files" / "thesis.txt"
    precious.parent.mkdir(parents=True)
    precious.touch()
    for folder in (export, farm.settings.home, farm.files.root):
        with pytest.raises(UsageError):
            write_export(farm, folder)
    assert list(export.rglob("*")) == [precious.parent, precious]


def test_a_wheel_lost_from_the_store_is_named_and_the_rest_exported(farm, export):
    publish(farm).unlink()
    publish(farm, "whole")
    with pytest.raises(FarmError, match=WHEEL):
        write_export(farm, export)
    assert holds(export / "simple/index.html", "whole")


def test_the_kept_export_follows_every_kind_of_change(farm, upstream, export):
    page = export / "simple/sample/index.html"
    upstream.add("sample-1.0.tar.gz")
    with kept_current(farm, export):
        wait_for((export / "simple/index.html").exists)
        first, second = publish(farm), publish(farm, version="2.0")
        wait_for(lambda: holds(page, "sample-2.0") and holds(export / "simple/index.json", "sample"))
        refresh_project(farm, "sample")
        wait_for(lambda: holds(page, "sample-1.0.tar.gz"))
        with farm.database.begin() as connection:
            set_yank(connection, Spec.parse("sample==1.0"), "Unsafe")
            remove_wheels(connection, Spec.parse("sample==2.0"), [])
        wait_for(lambda: not (export / "files" / second.name).exists())
        assert holds(page, "Unsafe")
        assert holds(export / "trixie-armv7l/simple/sample/index.html", "Unsafe")
        upstream.set_status("sample", "quarantined")
        refresh_project(farm, "sample")
        wait_for(lambda: not (export / "files" / first.name).exists())
        wait_for(lambda: not export_differences(farm, export))


def test_the_kept_export_catches_up_with_what_it_did_not_hear(farm, export):
    page = export / "simple/sample/index.html"
    publish(farm)
    with kept_current(farm, export):
        wait_for(lambda: not export_differences(farm, export))
        with farm.database.begin() as connection:
            connection.execute(text("UPDATE releases SET operator_yank = 'Unheard'"))
        with farm.database.begin() as connection:
            others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            connection.execute(text(f"SELECT pg_terminate_backend(pid) {others}"))
        wait_for(lambda: holds(page, "Unheard"))


def test_the_kept_export_says_why_it_is_behind_and_recovers(farm, export, caplog):
    publish(farm)
    export.write_text("A file is in the way.")
    with kept_current(farm, export):
        wait_for(lambda: "The export is behind" in caplog.text)
        export.unlink()
        wait_for((export / "simple/sample/index.html").exists)
