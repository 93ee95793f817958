"""What a page says, and that both of its forms say it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version
from pypi_simple import ProjectPage

from wheelfarm_common.index_pages.listing import ListedFile, parse_filename
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.index.page import FarmWheel, Project, page_of
from wheelfarm_master.index.render import Form, render_project

TARGET = "bookworm-armv7l"
WHEEL = FarmWheel(
    *(1, TARGET, "sample-1.0-py3-none-any.whl", "a" * 64, 10, "b" * 64, ">=3.8"),
    *("2024-01-02T03:04:05.000000Z", False, False, "1.0", None, None, False),
)


def upstream_file(filename="sample-1.0.tar.gz", version="1.0", **fields):
    return ListedFile(filename, f"https://index.example/{filename}", version=Version(version), **fields)


def page(*wheels, **fields):
    return page_of(Project("sample", wheels, **fields), BUILT_IN_TARGETS[TARGET])


def both_forms(shown):
    """The page as an independent client reads it from HTML, and from JSON."""
    base = "https://farm.example/prefix/simple/sample/"
    html, data = (render_project(shown, form, "../../") for form in (Form.HTML, Form.JSON))
    return ProjectPage.from_html("sample", html, base), ProjectPage.from_json_data(json.loads(data), base)


@pytest.mark.parametrize(
    ("marks", "reason"),
    [
        ({}, None),
        ({"upstream_yank": ""}, ""),
        ({"upstream_yank": "broken"}, "broken"),
        ({"upstream_yank": "broken", "operator_yank": "ours"}, "ours"),
        ({"release_deleted": True}, "Deleted upstream"),
        ({"outranks_rebuild": True}, "Replaced by a newer build"),
    ],
)
def test_a_wheel_is_yanked_with_the_weightiest_reason(marks, reason):
    assert page(WHEEL._replace(**marks)).farm_files[0].yank == reason


def test_a_filename_that_the_farm_has_used_hides_upstreams_even_after_removal():
    twin = (upstream_file(WHEEL.filename),)
    assert page(WHEEL, upstream_files=twin).upstream_files == ()
    removed = page(WHEEL._replace(withdrawn=True), upstream_files=twin)
    assert (removed.farm_files, removed.upstream_files, removed.versions) == ((), (), ())


@pytest.mark.parametrize(
    ("ours", "theirs", "is_listed"),
    [
        ("1.0-cp311-cp311-linux_armv7l", "1.0-cp311-cp311-manylinux_2_31_armv7l", False),
        ("1.0-cp311-cp311-linux_armv7l", "1.0.0-9-cp39-abi3-manylinux2014_armv7l", False),
        ("1.0-py3-none-any", "1.0-cp311-cp311-manylinux_2_31_armv7l", False),
        ("1.0-py3-none-any", "1.0-py2.py3-none-any", False),
        ("1.0-1-py3-none-any", "1.0-2-py3-none-any", False),
        ("1.0-1-py3-none-any", "1.0-py2.py3-none-any", True),
        ("1.0-cp311-cp311-linux_armv7l", "1.0-py3-none-any", True),
        ("1.0-cp311-cp311-linux_armv7l", "1.0-cp311-cp311-manylinux_2_17_x86_64", True),
        ("1.0-cp311-cp311-linux_armv7l", "2.0-cp311-cp311-manylinux_2_31_armv7l", True),
        ("1.0-cp311-cp311-linux_armv6l", "1.0-cp311-cp311-manylinux_2_31_armv7l", True),
    ],
)
def test_upstreams_wheel_is_left_out_only_where_it_could_beat_the_farms(ours, theirs, is_listed):
    wheel, filename = WHEEL._replace(filename=f"sample-{ours}.whl"), f"sample-{theirs}.whl"
    version, tags = parse_filename(filename, "sample")
    listed = (upstream_file(filename, str(version), tags=tags),)
    assert bool(page(wheel, upstream_files=listed).upstream_files) == is_listed
    assert page(wheel._replace(withdrawn=True), upstream_files=listed).upstream_files == listed


def test_another_targets_wheel_is_not_offered_and_hides_nothing():
    elsewhere = WHEEL._replace(target="trixie-armv7l")
    assert page(elsewhere) is None
    shown = page(elsewhere, upstream_files=(upstream_file(WHEEL.filename),))
    assert (len(shown.farm_files), len(shown.upstream_files)) == (0, 1)


def test_an_operators_yank_covers_upstreams_files_of_an_equal_version():
    files = (upstream_file("sample-1.0.0.zip", "1.0.0"), upstream_file("sample-2.zip", "2"))
    shown = page(upstream_files=files, operator_yanks={Version("1.0"): "unsafe"})
    assert [file.yank for file in shown.upstream_files] == ["unsafe", None]


def test_versions_are_listed_once_and_in_order():
    files = [upstream_file(f"sample-{version}.zip", version) for version in ("10", "1.0.0", "9")]
    only_ours = WHEEL._replace(filename="sample-0.5-py3-none-any.whl", version="0.5")
    assert page(WHEEL, only_ours, upstream_files=tuple(files)).versions == ("0.5", "1.0.0", "9", "10")


def test_both_forms_give_links_that_hold_under_a_prefix():
    old = upstream_file(
        hashes={"md5": "c" * 32}, size=0, yank="", metadata_hashes={}, provenance="https://p.example/"
    )
    for read in both_forms(page(WHEEL, upstream_files=(old,), status="archived", status_reason="Done")):
        ours, theirs = read.packages
        assert (read.repository_version, read.status.value, read.status_reason) == ("1.4", "archived", "Done")
        assert ours.url == f"https://farm.example/prefix/files/{WHEEL.sha256}/{WHEEL.filename}"
        assert (ours.digests, ours.metadata_digests) == ({"sha256": "a" * 64}, {"sha256": "b" * 64})
        assert (ours.requires_python, ours.is_yanked) == (">=3.8", False)
        assert (theirs.digests, theirs.is_yanked, theirs.has_metadata) == (old.hashes, True, True)
        assert theirs.provenance_url == old.provenance


@given(st.lists(st.sampled_from([*"\"'<>&=/ aé", "</a>", "<script>", "&amp;"]), min_size=1).map("".join))
def test_a_strangers_text_stays_text(hostile):
    file = upstream_file(yank=hostile, requires_python=hostile)
    shown = page(upstream_files=(file,), status="deprecated", status_reason=hostile)
    assert b"<script" not in render_project(shown, Form.HTML, "")
    for read in both_forms(shown):
        [package] = read.packages
        assert package.yanked_reason == package.requires_python == read.status_reason == hostile
