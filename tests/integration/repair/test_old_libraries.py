"""A Debian library that is too old: recognising it, and bundling a later release's."""

import zipfile

import pytest

from tests.support.slots import NATIVE, shared_cache
from wheelfarm_common.diagnosis.findings import find
from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.inventory import Linkage
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason, State
from wheelfarm_slave.debian.contents import FileIndex
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.repair.gaps import Gap, GapKind
from wheelfarm_slave.repair.old_libraries import OldLibraries
from wheelfarm_slave.repair.pc_wheel import summarise
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import Roots

RAQM = Recipe(debian_packages=("libraqm-dev",))


@pytest.fixture(scope="module")
def old_library():
    """What the farm makes of a log, or of a gap, from a build of PyGObject that had libraqm's headers."""
    with Cache(shared_cache()) as cache:
        roots = Roots(NATIVE, cache)
        suppliers = Suppliers(FileIndex(roots), NATIVE.machine.triplet)

        def old_library(log, *gaps, upstreams=()):
            libraries = OldLibraries(roots, suppliers, "PyGObject", summarise(upstreams))
            return libraries.find(find(log), gaps, roots.build(RAQM.debian_packages), {})

        yield old_library


@pytest.mark.parametrize(
    ("log", "summary", "can_be_bundled"),
    [
        (
            "Requested 'raqm >= 0.9' but version of raqm is 0.7.0",
            "libraqm 0.9 or later, and bookworm has 0.7.0",
            True,
        ),
        ("Can not find supported Raqm version", "does not accept bookworm's libraqm 0.7.0", True),
        ("a.c:1:1: error: 'raqm_clear_contents' undeclared", "0.7.0, which lacks raqm_clear_contents", True),
        ("Requested 'zlib >= 1.3' but version of zlib is 1.2.13", "zlib1g 1.3 or later", False),
        (
            "a: ERROR: Dependency 'girepository-2.0' is required but not found.",
            "comes with glib2.0 2.84",
            False,
        ),
    ],
)
def test_an_old_library_is_named_with_a_target_and_a_release_that_would_do(
    old_library, log, summary, can_be_bundled
):
    old = old_library(log)
    assert summary in old.summary
    assert (old.newer.suite, old.can_be_bundled) == ("trixie", can_be_bundled)
    assert "trixie" in old.advice and "an older release, such as 3.42" in old.advice


def test_a_library_that_the_build_passed_over_is_too_old_only_if_upstreams_has_a_later_interface(old_library):
    gap = Gap(GapKind.LIBRARY, "raqm")
    assert old_library("", gap, upstreams=["a.libs/libraqm-0123abcd.so.1.0"]).newer.name == "raqm"
    assert old_library("", gap, upstreams=["a.libs/libraqm-0123abcd.so.0.9"]) is None


@pytest.mark.parametrize(
    "log",
    [
        "a.c:1:1: error: 'raqm_imaginary' undeclared",
        "a.c:1:1: error: 'raqm_create' undeclared",
        "Can not find supported Gammu version",
    ],
)
def test_an_unknown_name_a_forgotten_header_and_an_absent_library_are_not_too_old(old_library, log):
    assert old_library(log) is None


@pytest.mark.slow
def test_a_later_releases_library_is_built_bundled_and_recorded(builder):
    report = builder("undeclared-name", recipe=RAQM)
    assert (report.state, report.warnings) == (State.BUILT, ())
    assert report.learned == Recipe(options=BuildOptions(newer_libraries={"libraqm-dev": "trixie"}))
    (wheel,) = report.wheels
    assert "libharfbuzz0b" in wheel.runtime_packages and "libraqm0" not in wheel.runtime_packages
    with zipfile.ZipFile(builder.slot.output / wheel.filename) as archive:
        assert "broken-1.0.dist-info/licenses/debian/raqm/copyright" in archive.namelist()
    (bundled,) = [each for each in report.inventory.libraries if each.linkage is Linkage.BUNDLED]
    assert (bundled.source, bundled.suite, bundled.version[:5]) == ("raqm", "trixie", "0.10.")


def test_a_version_that_no_debian_release_has_fails_without_a_speculative_try(builder):
    report = builder("library-too-old", learned=Recipe(debian_packages=("libyaml-dev",)))
    assert report.diagnosis.reason is Reason.LIBRARY_TOO_OLD
    assert report.diagnosis.summary == "The release needs libyaml 99 or later, and bookworm has 0.2.5."
    assert report.diagnosis.advice.startswith("Use an older release. No later Debian release")
    assert not any("build tools" in sentence for sentence in report.repairs)


def test_a_recipe_cannot_replace_a_library_that_python_has_loaded(builder):
    report = builder("base", recipe=Recipe(options=BuildOptions(newer_libraries={"libssl-dev": "trixie"})))
    assert "the device's Python has its own copy loaded" in report.diagnosis.summary
