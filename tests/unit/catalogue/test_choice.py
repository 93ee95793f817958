"""Which release a spec means, and which jobs watching wants."""

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfarm_common.index_pages.listing import ListedFile, Listing, parse_filename
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.catalogue.choice import best_wheel, candidates, choose_release, initial_state, pc_wheel
from wheelfarm_master.catalogue.listings import RecordedProject
from wheelfarm_master.queue.following import Interest, wanted_jobs
from wheelfarm_master.queue.job_types import Priority

BOOKWORM, TRIXIE = BUILT_IN_TARGETS["bookworm-armv7l"], BUILT_IN_TARGETS["trixie-armv7l"]


def file(ending, **fields):
    version, tags = parse_filename(f"demo-{ending}", "demo")
    return ListedFile(f"demo-{ending}", "https://index.example/", version=version, tags=tags, **fields)


def listing(*files):
    return Listing("demo", tuple(file(each) if isinstance(each, str) else each for each in files))


def release(*files):
    [only] = listing(*files).releases.values()
    return only


HISTORY = listing(
    "0.9.zip",
    "1.0.tar.gz",
    "1.10-py3-none-any.whl",
    file("2.0.tar.gz", yank="broken"),
    "3.0-cp311-cp311-win_amd64.whl",
    file("4.0.tar.gz", requires_python=">=3.12"),
    "5.0rc1.tar.gz",
)


@pytest.mark.parametrize(
    ("specifier", "version"),
    [
        ("", "1.10"),
        ("<1.10", "1.0"),
        ("==1", "1.0"),
        ("==2.0", "2.0"),
        ("===2.0", "2.0"),
        ("==2.*", None),
        (">=2,<3", None),
        ("==3.0", None),
        ("==4.0", None),
        (">=1.0a1", "5.0rc1"),
        (">4", "5.0rc1"),
        ("==7", None),
    ],
)
def test_a_spec_means_what_pip_would_take(specifier, version):
    chosen = choose_release(HISTORY, SpecifierSet(specifier), BOOKWORM)
    assert (chosen and str(chosen.version)) == version


def test_candidates_come_best_first_and_depend_on_the_target():
    found = candidates(HISTORY, SpecifierSet(">=1"), TRIXIE)
    assert [str(each.version) for each in found] == ["4.0", "1.10", "1.0"]


def test_an_epoch_outranks_a_higher_number():
    assert choose_release(listing("2020.1.zip", "1!0.1.zip"), SpecifierSet(), BOOKWORM).version.epoch == 1


def test_equal_versions_are_one_release_whose_best_sdist_is_built():
    assert release("1.0.tar.bz2", "1.0.0.zip", "1.0.tar.gz").sdist.filename == "demo-1.0.tar.gz"
    assert release(file("1.0.tar.gz", yank=""), "1.0.zip").sdist.filename == "demo-1.0.zip"


def test_a_release_is_yanked_only_when_all_its_files_are():
    assert release(file("1.0.tar.gz", yank="old"), "1.0.zip").yank is None
    assert release(file("1.0.tar.gz", yank=""), file("1.0.zip", yank="old")).yank == "old"


@pytest.mark.parametrize(
    ("files", "forced", "state"),
    [
        (["1.0.zip"], False, State.QUEUED),
        (
            ["1.0.zip", "1.0-py2-none-any.whl", "1.0-cp311-cp311-manylinux_2_39_armv7l.whl"],
            False,
            State.QUEUED,
        ),
        (["1.0.zip", file("1.0-py3-none-any.whl", yank="")], False, State.QUEUED),
        (["1.0.zip", file("1.0-py3-none-any.whl", requires_python=">=3.12")], False, State.QUEUED),
        (["1.0.zip", "1.0-cp38-abi3-manylinux2014_armv7l.whl"], False, State.UPSTREAM),
        (["1.0.zip", "1.0-py3-none-any.whl"], True, State.QUEUED),
        (["1.0-py3-none-any.whl"], True, State.FAILED),
        (["1.0-py3-none-win32.whl"], False, State.FAILED),
    ],
)
def test_a_release_is_built_unless_upstream_has_a_wheel_that_fits(files, forced, state):
    assert initial_state(release(*files), BOOKWORM, forced) is state


def test_the_best_wheel_has_the_closest_tag_and_the_highest_build():
    native = "cp311-cp311-linux_armv7l.whl"
    wheels = release("1.0-99-py3-none-any.whl", f"1.0-{native}", f"1.0-10a-{native}", f"1.0-9-{native}")
    assert best_wheel(wheels, BOOKWORM).filename == f"demo-1.0-10a-{native}"
    assert best_wheel(release("1.0.zip"), BOOKWORM) is None


def test_the_backlog_takes_turns_from_the_newest_and_leaves_out_what_cannot_be_used():
    versions = list(HISTORY.releases)
    project = RecordedProject(1, HISTORY, {version: place for place, version in enumerate(versions)})
    jobs = wanted_jobs(project, Interest([BOOKWORM], fresh={Version("5.0rc1")}, backlog=versions))
    assert [(str(versions[job.release_id]), job.state, job.priority, job.turn) for job in jobs] == [
        ("1.10", State.UPSTREAM, Priority.BACKLOG, 0),
        ("5.0rc1", State.QUEUED, Priority.FRESH, 0),
        ("3.0", State.FAILED, Priority.BACKLOG, 0),
        ("1.0", State.QUEUED, Priority.BACKLOG, 0),
        ("0.9", State.QUEUED, Priority.BACKLOG, 1),
    ]


PC = "1.0-cp311-cp311-manylinux_2_17_x86_64.whl"
PURE = "1.0-py3-none-any.whl"


@pytest.mark.parametrize(
    ("others", "state"),
    [
        ([PC], State.QUEUED),
        (["1.0-cp38-abi3-manylinux2014_aarch64.whl"], State.QUEUED),
        ([PC, "1.0-cp311-cp311-manylinux_2_31_armv7l.whl"], State.UPSTREAM),
        (["1.0-cp311-cp311-win_amd64.whl"], State.UPSTREAM),
        (["1.0-cp310-cp310-manylinux_2_17_x86_64.whl"], State.UPSTREAM),
        (["1.0-cp312-abi3-manylinux_2_17_x86_64.whl"], State.UPSTREAM),
        (["1.0-cp27-cp27mu-manylinux1_x86_64.whl"], State.UPSTREAM),
        (["1.0-py3-none-manylinux_2_17_x86_64.whl"], State.UPSTREAM),
        ([file(PC, yank="")], State.UPSTREAM),
    ],
)
def test_a_pure_wheel_does_not_do_where_linux_pcs_get_extensions(others, state):
    assert initial_state(release("1.0.tar.gz", PURE, *others), BOOKWORM) is state


def test_without_an_sdist_the_pure_wheel_has_to_do():
    assert initial_state(release(PURE, PC, "1.0-cp311-cp311-win_amd64.whl"), BOOKWORM) is State.UPSTREAM


def test_the_pc_wheel_is_the_one_for_the_same_python_or_else_the_newest():
    newest = "1.0-cp312-cp312-manylinux_2_17_x86_64.whl"
    others = ("cp39-cp39-manylinux1_x86_64", "cp313-cp313-musllinux_1_2_x86_64", "cp313-cp313-win_amd64")
    files = release(PC, newest, *(f"1.0-{tags}.whl" for tags in others)).files
    assert [pc_wheel(files, target) for target in (BOOKWORM, TRIXIE)] == [file(PC), file(newest)]
    assert pc_wheel(release(PURE).files, BOOKWORM) is None
    assert pc_wheel(release(PURE, PC).files, TRIXIE) is None
    stable = "1.0-cp38-abi3-manylinux_2_17_x86_64.whl"
    assert pc_wheel(release(newest, stable).files, BOOKWORM) == file(stable)
