import json

import pytest

from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.building.candidates import upstream_candidates
from wheelfarm_slave.building.downloads import Page
from wheelfarm_slave.building.errors import (
    InvalidBuildSystemError,
    NoWheelError,
    UnsatisfiableError,
    UrlRequirementError,
)
from wheelfarm_slave.building.resolution import BuildRequirements, resolve

TARGET = BUILT_IN_TARGETS["trixie-armv7l"]


class Files:
    """A catalogue of filenames, each with its dependencies. `a-1` is short for a pure wheel."""

    def __init__(self, files, yanked=()):
        self.files = {self.whole(name): dependencies for name, dependencies in files.items()}
        self.yanked = [self.whole(name) for name in yanked]

    @staticmethod
    def whole(name):
        return name if name.endswith((".whl", ".tar.gz")) else f"{name}-py3-none-any.whl"

    def candidates(self, project):
        files = [{"filename": name, "url": name, "yanked": name in self.yanked} for name in self.files]
        files = [file | {"size": int(file["url"].split("-")[1][0])} for file in files]
        return upstream_candidates(
            project,
            Page("http://index.example/", True, json.dumps({"name": project, "files": files})),
            TARGET,
        )

    def dependencies(self, wheel):
        return self.files[wheel.filename]

    def uploaded(self, candidate):
        return candidate.version.major


def chosen(files, *requirements, yanked=(), **needed):
    wheels = resolve(BuildRequirements(requirements, **needed), TARGET, Files(files, yanked))
    return sorted(wheel.filename.removesuffix("-py3-none-any.whl") for wheel in wheels)


def test_markers_and_tags_are_the_targets():
    files = {
        "a-1": ["arm; platform_machine == 'armv7l'", "old; python_version < '3.13'"],
        "arm-1": [],
        "arm-1-cp313-cp313-manylinux_2_31_armv7l.whl": [],
        "arm-2-cp313-cp313-manylinux_2_17_x86_64.whl": [],
        "arm-2-cp311-cp311-linux_armv7l.whl": [],
    }
    assert chosen(files, "A", "pc; platform_machine == 'x86_64'") == [
        "a-1",
        "arm-1-cp313-cp313-manylinux_2_31_armv7l.whl",
    ]


def test_an_extra_that_is_asked_for_late_still_counts():
    files = {"a-1": ["c; extra == 'more'"], "b-1": ["a[more]"], "c-1": ["a"]}
    assert chosen(files, "a") == ["a-1"]
    assert chosen(files, "a", "b") == ["a-1", "b-1", "c-1"]


def test_a_conflict_goes_back_to_its_cause_past_other_projects():
    bystanders = {f"{name}-{version}": [] for name in "xyz" for version in range(20)}
    files = {"a-1": [], "a-2": [], "b-1": ["a<2"], **bystanders}
    assert chosen(files, "a", "x", "y", "z", "b") == ["a-1", "b-1", "x-19", "y-19", "z-19"]


def test_a_constraint_binds_dependencies_and_adds_nothing():
    files = {"a-1": ["b"], "a-2": ["b>=2"], "b-1": [], "b-2": [], "c-1": []}
    assert chosen(files, "a", constraints=("B<2", "c")) == ["a-1", "b-1"]


def test_pre_releases_and_yanks_need_to_be_asked_for():
    files = {"a-1": [], "a-2": [], "a-3rc1": []}
    picks = [chosen(files, requirement, yanked=["a-2"]) for requirement in ("a", "a==2", "a>=1rc1", "a>2")]
    assert picks == [["a-1"], ["a-2"], ["a-3rc1"], ["a-3rc1"]]


def test_a_date_prefers_what_was_there_and_else_the_first_after_it():
    files = {f"a-{version}": [] for version in (1, 3, 5, 7)}
    assert [chosen(files, "a", before=4), chosen(files, "a>3", before=4)] == [["a-3"], ["a-5"]]


def test_what_debian_provides_is_left_out():
    assert chosen({"a-1": ["CMake>=3"]}, "a", "ninja", provided=("cmake", "ninja")) == ["a-1"]


def test_all_that_lack_a_wheel_are_named_at_once_with_their_bounds():
    files = {"a-1.tar.gz": [], "b-1": ["c", "a>=1"], "c-1.tar.gz": []}
    with pytest.raises(NoWheelError) as raised:
        chosen(files, "a", "b", constraints=("c<2",))
    assert raised.value.requirements == ("a>=1", "c<2")


@pytest.mark.parametrize(
    ("requirements", "error"),
    [
        (["a>1"], UnsatisfiableError),
        (["a", "b"], UnsatisfiableError),
        (["url"], UrlRequirementError),
        (["git+https://user:hunter2@index.example/a"], UrlRequirementError),
        (["--pre"], InvalidBuildSystemError),
    ],
)
def test_what_cannot_be_met_is_refused(requirements, error):
    with pytest.raises(error) as raised:
        chosen({"a-1": [], "b-1": ["a>1"], "url-1": ["a @ https://index.example/a.whl"]}, *requirements)
    assert "hunter2" not in str(raised.value)


def test_an_extra_is_taken_from_the_version_that_is_chosen():
    files = {"a-1": ["b; extra == 'x'"], "a-2": ["c; extra == 'x'"], "b-1": [], "c-1": [], "d-1": ["a<2"]}
    assert chosen(files, "a[x]", "d") == ["a-1", "b-1", "d-1"]


def test_a_conflict_is_told_from_a_release_that_does_not_exist():
    files = {"a-1": [], "a-2": [], "old-1": ["a<2"], "new-1": ["a>1"]}
    with pytest.raises(UnsatisfiableError, match=r"a<2,>1 cannot be met: it conflicts"):
        chosen(files, "old", "new")
    with pytest.raises(UnsatisfiableError, match="a>2 cannot be met: upstream has no such release"):
        chosen(files, "a>2")


def test_a_wheel_above_the_size_limit_counts_as_none_and_no_older_one_is_taken():
    with pytest.raises(NoWheelError):
        chosen({"a-1": [], "a-3": []}, "a", max_wheel_bytes=2)
    assert chosen({"a-1": [], "a-3": []}, "a<3", max_wheel_bytes=2) == ["a-1"]
