"""Names, versions and tags in upstream's filenames."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from wheelfarm_common.index_pages.listing import (
    ListedFile,
    Listing,
    is_distribution,
    parse_filename,
    project_name,
)
from wheelfarm_master.catalogue.listings import pack, unpack_releases


@pytest.mark.parametrize(
    ("project", "filename", "version"),
    [
        ("demo", "demo-1.0.tar.gz", "1.0"),
        ("demo", "Demo-1.0.zip", "1.0"),
        ("demo", "demo-1.0.tar.bz2", "1.0"),
        ("demo", "demo-1.0.TGZ", "1.0"),
        ("demo", "demo-v1.0-beta2.tar.gz", "1.0b2"),
        ("demo", "demo-1.0-1.tar.gz", "1.0.post1"),
        ("demo", "demo-1!3.0.1.tar.gz", "1!3.0.1"),
        ("demo", "demo-1.0+local.tar.gz", "1.0+local"),
        ("rpi-gpio", "RPi.GPIO-0.7.1.tar.gz", "0.7.1"),
        ("py-3to2", "py-3to2-1.1.tar.gz", "1.1"),
        ("demo-2", "demo-2-1.0.tar.gz", "1.0"),
        ("a-b", "a__b-1.0.tar.gz", "1.0"),
    ],
)
def test_an_sdist_has_a_version_and_no_tags(project, filename, version):
    assert parse_filename(filename, project) == (Version(version), None)


def test_a_wheel_has_every_tag_of_its_compressed_set():
    version, tags = parse_filename("De.mo-1.0_1-2b-py2.py3-none-any.whl", "de-mo")
    assert version == Version("1.0.post1")
    assert set(map(str, tags)) == {"py2-none-any", "py3-none-any"}


@pytest.mark.parametrize(
    "filename",
    [
        "demo.tar.gz",
        "demo-latest.tar.gz",
        "other-1.0.tar.gz",
        "other-1.0-py3-none-any.whl",
        "demo-1.0.linux-x86_64.tar.gz",
        "demo-1.0.win32.zip",
        "demo-1.0-py2.7.egg",
        "demo-1.0.whl",
        "demo-1.0-" + "-".join([".".join("abcdefghij")] * 3) + ".whl",
    ],
)
def test_what_pip_would_not_install_belongs_to_no_release(filename):
    assert parse_filename(filename, "demo") == (None, None)


@pytest.mark.parametrize(
    "filename",
    ["../a-1.zip", "a/b-1.zip", "a\\b-1.zip", "a\0-1.zip", "a\x1b-1.zip", "a" * 255 + ".zip", "index.html"],
)
def test_a_name_that_is_unsafe_or_no_package_is_not_a_distribution(filename):
    assert not is_distribution(filename)


def test_only_valid_project_names_are_normalised():
    names = ["Zope.Interface", "a", "a\tb", "a\\", "-a", "a-", "", "a" * 201, "é", 7]
    assert list(map(project_name, names)) == ["zope-interface", "a", *[None] * 8]


@given(st.text("demo-._1!+v", max_size=20), st.sampled_from([".whl", "-py3-none-any.whl", ".zip", ""]))
def test_no_filename_has_tags_without_a_version(middle, ending):
    version, tags = parse_filename(f"demo-{middle}{ending}", "demo")
    assert version is not None or tags is None


def test_one_release_is_found_in_a_stored_listing_however_its_version_is_spelt():
    numbers = ["0", "0.0", "1", "1.0", "01.00", "1.2", "1.02.0", "1.20", "0.1", "10"]
    spellings = map("".join, itertools.product(["", "v", "V", "1!"], numbers, ["", "rc1", "_1", "+x"]))
    names = [f"demo-{each}{ending}" for each in spellings for ending in (".tar.gz", "-py3-none-any.whl")]
    files = tuple(ListedFile(name, "", {}, *[None] * 6, *parse_filename(name, "demo")) for name in names)
    for version, release in (listing := Listing("demo", files)).releases.items():
        assert unpack_releases(pack(listing), [version]).files == release.files
