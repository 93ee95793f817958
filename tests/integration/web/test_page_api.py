"""piwheels' JSON API, badges and search."""

import dataclasses
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest
from sqlalchemy import insert

from tests.support.browser import visitor
from tests.support.records import MISSING_HEADER, Records
from wheelfarm_master.db.tables import demand
from wheelfarm_master.reports.search import search_projects


@pytest.fixture
def records(farm):
    return Records(farm)


def test_a_project_has_the_shape_of_piwheels_and_the_default_target_wins_a_filename(farm, records):
    records.project("my-pkg", summary="Frobs.")
    records.release("my-pkg", "1.0", released_at=datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC))
    records.release("my-pkg", "2.0rc1", operator_yank="")
    records.job("my-pkg", "0.9", "skipped", note="Too old")
    records.wheel("my-pkg", target="bookworm-aarch64")
    _, native = records.wheel("my-pkg", tag="cp313-abi3-linux_armv7l", target="trixie-armv7l")
    needs = ["Six>=1", "pytest; extra == 'test'", "pywin32; os_name == 'nt'", "not a requirement"]
    sha256, filename = records.wheel("my-pkg", dependencies=needs, runtime_packages=["libb", "liba"])
    settings = dataclasses.replace(farm.settings, upstream_setting="https://me:secret@index.example/simple")
    with visitor(dataclasses.replace(farm, settings=settings)) as visit:
        response = visit("/project/My_Pkg/json")
        assert visit("/project/nothing/json").status_code == 404
    site, answer = response.url.partition("/project")[0], response.json()
    releases = answer.pop("releases")
    assert answer == {
        "package": "my-pkg",
        "summary": "Frobs.",
        "pypi_url": "https://index.example/project/my-pkg/",
        "piwheels_url": f"{site}/project/my-pkg/",
    }
    files = releases["1.0"].pop("files")
    assert list(releases.items()) == [
        ("2.0rc1", {"released": None, "prerelease": True, "yanked": True, "skip_reason": "", "files": {}}),
        ("1.0", {"released": "2024-05-06 07:08:09", "prerelease": False, "yanked": False, "skip_reason": ""}),
        (
            "0.9",
            {"released": None, "prerelease": False, "yanked": False, "skip_reason": "Too old", "files": {}},
        ),
    ]
    assert files[filename] == {
        "file_url": f"{site}/files/{sha256}/{filename}",
        "filehash": sha256,
        "filesize": 12_345,
        "builder_abi": "cp311",
        "file_abi_tag": "none",
        "platform": "any",
        "requires_python": None,
        "apt_dependencies": ["liba", "libb"],
        "pip_dependencies": ["six"],
        "target": "bookworm-x86_64",
    }
    assert [files[native][key] for key in ("builder_abi", "file_abi_tag", "platform")] == [
        "cp313",
        "abi3",
        "linux_armv7l",
    ]


def test_a_badge_tells_of_the_newest_final_release(farm, records):
    records.wheel("pkg", "1.0")
    records.build("pkg", "2.0rc1", MISSING_HEADER)
    records.build("pkg", "1.0", MISSING_HEADER, target="trixie-armv7l")
    with visitor(farm) as visit:
        queries = ("", "?target=trixie-armv7l", "?target=trixie-aarch64")
        badges = [ElementTree.fromstring(visit(f"/project/PKG/badge.svg{query}").text) for query in queries]
        assert visit("/project/pkg/badge.svg?target=<b>").status_code == 404
    labels = ["bookworm-x86_64: 1.0", "trixie-armv7l: 1.0 failed", "trixie-aarch64: no wheel"]
    assert [badge.get("aria-label") for badge in badges] == labels


def test_search_forgives_spelling(farm, records):
    for name in (
        "numpy",
        "bumpy",
        "numpy-stl",
        "rpi-gpio",
        "pyyaml",
        "sqlalchemy",
        "opencv-python-headless",
        "q",
    ):
        records.project(name)
    records.execute(insert(demand).values(project_id=records.project("numpy"), recent_downloads=900))
    best = {
        "nmupy": "numpy",
        "dumpy": "numpy",
        "bumpy": "bumpy",
        " NumPy>=2 ": "numpy",
        "RPi.GPIO": "rpi-gpio",
        "rpigpoi": "rpi-gpio",
        "yaml": "pyyaml",
        "sqalchemi": "sqlalchemy",
        "opencv headless": "opencv-python-headless",
        "q": "q",
    }
    with farm.database.connect() as connection:
        assert {query: search_projects(connection, query, False)[0].name for query in best} == best
        for query in ("", "%", "_\0'", "zzzzzzzz", "é" * 9, "a" * 100_000):
            assert search_projects(connection, query, False) == []
