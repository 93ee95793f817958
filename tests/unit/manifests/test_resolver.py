"""Choosing the set of releases that an installer would choose."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.support.offers import Index
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.resolver import resolve

PI = BUILT_IN_TARGETS["bookworm-armv7l"]


def solve(wants, releases, constraints=()):
    manifest = ManifestDraft([PI])
    for number, text in enumerate([*wants, *constraints], start=1):
        manifest.add(text, f"list:{number}", constraint=number > len(wants))
    return resolve(manifest.finish(), PI, Index(releases))


def chosen(*arguments):
    return sorted(f"{name} {version}" for name, version in solve(*arguments).releases)


def test_markers_and_extras_of_dependencies_are_the_targets():
    needs = ["pi; platform_machine == 'armv7l'", "pc; platform_machine == 'x86_64'", "on; extra == 'A_b'"]
    releases = {
        "app 1": [*needs, "off; extra == 'c'", "odd>=1.*; extra == 'c'"],
        "pi 1": [],
        "pc 1": [],
        "on 1": [],
        "off 1": [],
    }
    assert chosen(["app[a.b]"], releases) == ["app 1", "on 1", "pi 1"]
    assert solve(["app"], releases).problems == []


def test_a_conflict_is_solved_by_an_older_release():
    releases = {"a 2": ["c>=2"], "a 1": ["c"], "b 1": ["c<2"], "c 2": [], "c 1": []}
    assert chosen(["a", "b"], releases) == ["a 1", "b 1", "c 1"]


def test_a_project_that_is_settled_first_moves_only_if_it_must():
    releases = {"new 2": ["old<2"], "new 1": ["old"], "old 2": [], "old 1": []}

    def solution(line, *settled_first):
        manifest = ManifestDraft([PI])
        manifest.add(line, "list:1")
        found = resolve(manifest.finish(), PI, Index(releases | {"app 1": ["old", "new"]}), settled_first)
        return sorted(f"{name} {version}" for name, version in found.releases)[1:]

    assert solution("app", {"old"}) == ["new 1", "old 2"]
    assert solution("app", {"new"}, {"old"}) == ["new 2", "old 1"]
    del releases["new 1"]
    assert solution("app", {"old"}) == ["new 2", "old 1"]


def test_a_project_and_its_extra_get_one_release():
    releases = {
        "a 2": ["new; extra == 'x'"],
        "a 1": ["old; extra == 'x'"],
        "b 1": ["a<2"],
        "new 1": [],
        "old 1": [],
    }
    assert chosen(["a[x]", "b"], releases) == ["a 1", "b 1", "old 1"]


def test_constraints_narrow_dependencies_and_add_nothing():
    releases = {"a 1": ["b"], "b 2": [], "b 1": [], "c 1": []}
    assert chosen(["a"], releases, ["b<2", "c==1"]) == ["a 1", "b 1"]


def test_cycles_end():
    assert chosen(["a[x]"], {"a 1": ["b", "a[x]; extra == 'x'"], "b 1": ["a"]}) == ["a 1", "b 1"]


def test_a_cycle_that_only_a_rejected_release_needed_is_dropped():
    releases = {"a 2": ["x<2"], "a 1": [], "b 1": ["a<2"], "x 1": ["y<2"], "y 1": ["x"]}
    assert chosen(["a", "b"], releases) == ["a 1", "b 1"]


def test_every_release_without_a_wheel_is_found_in_one_pass():
    assert chosen(["a", "b"], {"a 1": ["c"], "b 1": None, "c 1": None}) == ["a 1", "b 1", "c 1"]


def test_a_conflict_names_both_sides_and_leaves_the_rest():
    resolution = solve(["a", "c<2", "d"], {"a 1": ["c>=2"], "c 2": [], "c 1": [], "d 1": []})
    assert sorted(name for name, _ in resolution.releases) == ["a", "d"]
    assert {name: clash.summary for name, clash in resolution.unmet.items()} == {
        "c": "No release that bookworm-armv7l can use meets c<2 (from list:2) and c>=2 (from a 1)."
    }


def test_a_dependency_on_a_url_is_reported():
    [problem] = solve(["a"], {"a 1": ["b @ https://files.example/b.zip"]}).problems
    assert problem.startswith("a 1: Can't build b @")


def test_each_reading_of_the_machine_is_resolved_by_itself():
    needs = ["b<2; platform_machine == 'armv7l'", "b>=2; platform_machine == 'aarch64'", "c"]
    resolution = solve(["a"], {"a 1": needs, "b 1": [], "b 2": [], "c 1": []})
    assert {f"{name} {version}": on for (name, version), on in resolution.releases.items()} == {
        "a 1": ["armv7l", "aarch64"],
        "b 1": ["armv7l"],
        "b 2": ["aarch64"],
        "c 1": ["armv7l", "aarch64"],
    }


@pytest.mark.parametrize(
    ("spelling", "version"),
    [
        (">=1.0.*", "3"),
        (" (<2.0.*)", "1.5"),
        ("<=1.5.*", "1.5"),
        (">1.*,<3.*", "2"),
        (">=1.0<3", "2"),
        ("==1.x", "1.5"),
        ("!=3*", "2"),
        ("~=1", "1.5"),
        ("~=1.0.*", "1.5"),
        (">=1.0+local,<2,", "1.5"),
        (">dev", "3"),
        (">='1.0',<'2'", "1.5"),
        (">=1.0b1.0", "3"),
        (">=2k", "3"),
    ],
)
def test_a_dependency_in_a_legacy_spelling_means_what_it_meant(spelling, version):
    releases = {"a 1": [f"b{spelling}; os_name == 'posix'"], "b 1": [], "b 1.5": [], "b 2": [], "b 3": []}
    assert chosen(["a"], releases) == ["a 1", f"b {version}"]


@pytest.mark.parametrize("pinned", ["==2", ""])
def test_work_grows_in_step_with_the_requirements_even_with_clashes(monkeypatch, pinned):
    """It counts comparisons of versions, which the search makes for every pin at every step."""
    comparisons = []
    contains = SpecifierSet.contains
    monkeypatch.setattr(SpecifierSet, "contains", lambda *a, **k: comparisons.append(1) or contains(*a, **k))

    def work(count):
        releases = {f"p{each} 2": [f"p{each + 1}>=1", "shared"] for each in range(count)}
        releases |= {f"p{count} 1": [], "shared 1": [], "a 2": ["c>=2"], "a 1": [], "c 1": [], "c 2": []}
        wants = [f"p{each}{pinned}" for each in range(count)] + [
            f"absent{each}" for each in range(count // 10)
        ]
        comparisons.clear()
        resolution = solve([*wants, "a", "c<2"], releases)
        assert (len(resolution.releases), len(resolution.unmet)) == (count + 4, count // 10)
        return len(comparisons)

    assert work(200) <= 4.5 * work(50)


NEEDS = st.lists(
    st.tuples(st.sampled_from("abcd"), st.sampled_from(["", "<2", ">=2", "==3", "==1", "!=3"])).map("".join),
    max_size=2,
)
RELEASES = st.fixed_dictionaries({f"{name} {version}": NEEDS for name in "abcd" for version in "123"})


def is_installable(versions, wants, releases):
    needs = map(Requirement, wants + [need for pin in versions.items() for need in releases[" ".join(pin)]])
    return all(need.name in versions and versions[need.name] in need.specifier for need in needs)


@given(NEEDS, RELEASES)
def test_a_set_is_found_exactly_when_one_exists(wants, releases):
    resolution = solve(wants, releases)
    if resolution.unmet:
        for picks in itertools.product(["", *"123"], repeat=4):
            versions = {name: version for name, version in zip("abcd", picks, strict=True) if version}
            assert not is_installable(versions, wants, releases)
    else:
        assert is_installable({name: str(each) for name, each in resolution.releases}, wants, releases)
