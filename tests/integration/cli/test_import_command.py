"""`wheelfarm import`: single wheels and piwheels' trees."""

import json
import os
import shutil

import pytest
from sqlalchemy import text

from tests.support.commands import wheelfarm, wheelfarm_json
from tests.support.wheels import make_elf, make_wheel
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.operations.importing import Importer

PI = BUILT_IN_TARGETS["bookworm-armv7l"]


def compiled(folder, name, tag="cp311-cp311-linux_armv7l", architecture="armv7l"):
    return make_wheel(folder, name, tag=tag, files={f"{name}.so": make_elf(architecture)})


def published(farm):
    with farm.database.connect() as connection:
        return {row.filename: row for row in connection.execute(text("SELECT * FROM wheels"))}


def outcomes(farm, *paths, targets=(PI,), **options):
    return {
        each.path.name: (each.outcome, each.why)
        for each in Importer(farm, **options).import_all(paths, targets)
    }


@pytest.fixture
def simple(tmp_path):
    """A site's simple/ folder, with its aliases and one record."""
    simple = tmp_path / "www" / "simple"
    gpio = compiled(simple / "gpio", "gpio")
    gpio.with_name(gpio.name.replace("armv7l", "armv6l")).symlink_to(gpio.name)
    compiled(simple / "gpio", "gpio", "cp39-cp39-linux_armv7l")
    old = compiled(simple / "gpio", "gpio", "cp37-abi3-linux_armv7l")
    (simple / "GPIO").symlink_to("gpio")
    (simple / "gpio" / "index.html").write_text("<html>")
    make_wheel(simple / "pure", "pure")
    files = {
        gpio.name: {"builder_abi": "cp311", "apt_dependencies": ["libgpiod2"]},
        old.name: {"builder_abi": "cp39"},
    }
    record = tmp_path / "www" / "project" / "gpio" / "json" / "index.json"
    record.parent.mkdir(parents=True)
    record.write_text(json.dumps({"releases": {"1.0": {"files": files}}}))
    return simple


def test_a_tree_is_imported_unchanged_and_only_once(environment, farm, simple):
    first = wheelfarm(environment, "import", simple, "--target", PI.name).stdout
    assert first.endswith("2 imported, 4 skipped.\n")
    for why in (
        "an alias of gpio\n",
        "an alias of gpio-1.0",
        "another ABI or platform, cp39",
        "another ABI, cp39",
    ):
        assert why in first
    rows = published(farm)
    assert sorted(rows) == ["gpio-1.0-cp311-cp311-linux_armv7l.whl", "pure-1.0-py3-none-any.whl"]
    for filename, row in rows.items():
        assert farm.files.path(row.sha256).read_bytes() == (simple / filename[:4] / filename).read_bytes()
    [shown] = wheelfarm_json(environment, "show", "gpio")
    assert (shown["state"], shown["target"], shown["runtime_packages"]) == ("built", PI.name, ["libgpiod2"])

    rows = published(farm)
    again = wheelfarm_json(environment, "import", simple, "--target", PI.name)
    assert sorted(each["outcome"] for each in again) == ["present"] * 2 + ["skipped"] * 4
    assert published(farm) == rows


def test_bad_files_are_refused_and_the_good_one_beside_them_is_published(environment, farm, tmp_path):
    folder = tmp_path / "wheels"
    make_wheel(folder, "tampered", tampered={"tampered.py": b"changed"})
    compiled(folder, "foreign", architecture="aarch64")
    (folder / "junk-1.0-py3-none-any.whl").write_text("junk")
    (folder / "\x1b[31mnameless.whl").write_text("junk")
    os.mkfifo(folder / "pipe-1.0-py3-none-any.whl")
    make_wheel(folder, "zebra")
    output = wheelfarm(environment, "import", folder, "--target", PI.name, status=1).stdout
    assert output.endswith("1 imported, 5 refused.\n") and "\x1b" not in output
    assert list(published(farm)) == ["zebra-1.0-py3-none-any.whl"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_other_bytes_never_replace_a_published_file(farm, tmp_path, dry_run):
    outcomes(farm, make_wheel(tmp_path / "first"))
    before = published(farm)
    [(outcome, why)] = outcomes(
        farm, make_wheel(tmp_path / "second", summary="Other"), dry_run=dry_run
    ).values()
    assert outcome == "refused" and "already used" in why
    assert published(farm) == before


def test_a_dry_run_foretells_the_import_and_publishes_nothing(farm, simple):
    has_hint = outcomes(farm, simple, dry_run=True)
    assert published(farm) == {} and list(farm.files) == []
    assert outcomes(farm, simple) == has_hint


def test_an_alias_that_became_a_copy_is_still_an_alias(farm, tmp_path):
    wheel = compiled(tmp_path, "gpio")
    copy = shutil.copy(wheel, wheel.with_name(wheel.name.replace("armv7l", "armv6l")))
    assert outcomes(farm, copy) == {copy.name: ("skipped", f"an alias of {wheel.name}")}


def test_a_broken_record_does_not_stop_its_wheels(farm, simple):
    (simple.parent / "project" / "gpio" / "json" / "index.json").write_text('{"releases": [')
    assert outcomes(farm, simple)["gpio-1.0-cp311-cp311-linux_armv7l.whl"] == ("imported", None)


def test_a_folder_without_wheels_is_an_error(environment, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "There is no wheel in" in wheelfarm(environment, "import", tmp_path / "empty", status=1).stderr
