"""An order to examine a wheel that the farm did not build."""

import pytest

from tests.support.prebuilt import EXTENSION, NATIVE_TAG
from tests.support.projects import project_files, write_sdist
from tests.support.wheels import make_elf
from wheelfarm_common.model.states import Reason, State

LOADS = "import ctypes; ctypes.CDLL(__path__[0] + '/helper.so')"
FOR_ARM = {"gadget/__init__.py": LOADS, "gadget/helper.so": make_elf("armv7l")}


def test_the_libraries_that_it_links_with_are_named(prebuilt):
    source = EXTENSION.replace("answer", "yaml_get_version_string")
    files = prebuilt.compile("$CC fast.c -lyaml -o fast.so", {"fast.c": source}, ["libyaml-dev"])
    report = prebuilt.examine(files, tag=NATIVE_TAG)
    assert (report.state, report.runtime_packages, report.warnings) == (State.UPSTREAM, ("libyaml-0-2",), ())


@pytest.mark.parametrize(
    "files", [FOR_ARM, {"gadget/__init__.py": "from . import lost"}], ids=["foreign", "hole"]
)
def test_the_sdist_is_built_in_place_of_a_bad_wheel(prebuilt, tmp_path, files):
    prebuilt.upstream.pass_through("pip")
    source = {
        name: text.replace(b"in_tree_backend", b"gadget").replace(b"in-tree-backend", b"gadget")
        for name, text in project_files("in-tree-backend").items()
    }
    source["gadget.py"] = source.pop("in_tree_backend.py")
    report = prebuilt.examine(files, sdist=write_sdist(tmp_path, "gadget", "1.0", source))
    assert report.state is State.BUILT
    assert report.repairs[0].startswith("Building the sdist, since gadget-1.0-py3-none-any.whl will not do.")


def test_a_wheel_and_an_sdist_that_both_want_a_newer_library_fail_for_that(prebuilt, tmp_path):
    prebuilt.upstream.pass_through("pip", "setuptools")
    code = "raise OSError('libgizmo version 9.x required, found version 0')"
    report = prebuilt.examine(
        {"gadget.py": code}, sdist=write_sdist(tmp_path, "gadget", "1.0", {"setup.py": code})
    )
    assert (report.diagnosis.reason, report.diagnosis.subject) == (Reason.LIBRARY_TOO_OLD, "libgizmo")


def test_without_an_sdist_foreign_code_fails_a_wheel_only_if_its_import_needs_it(prebuilt):
    diagnosis = prebuilt.examine(FOR_ARM).diagnosis
    assert diagnosis.reason is Reason.UNSUPPORTED_ARCHITECTURE
    assert "gadget/helper.so" in diagnosis.summary
    report = prebuilt.examine(FOR_ARM | {"gadget/__init__.py": "pass"})
    assert (report.state, ["gadget/helper.so" in each for each in report.warnings]) == (
        State.UPSTREAM,
        [True],
    )


def test_a_wheel_with_a_copy_for_each_machine_will_do(prebuilt):
    files = prebuilt.compile("mkdir gadget; $CC a.c -o gadget/helper.so", {"a.c": "int a;"})
    report = prebuilt.examine(FOR_ARM | files | {"gadget/arm/helper.so": make_elf("armv7l")})
    assert (report.state, report.warnings) == (State.UPSTREAM, ())


def test_a_library_that_cannot_be_linked_is_a_warning_until_the_import_needs_it(prebuilt):
    files = prebuilt.compile(
        "mkdir gadget; $CC a.c -o gadget/helper.so", {"a.c": "extern int lost; int *a = &lost;"}
    )
    diagnosis = prebuilt.examine(files | {"gadget/__init__.py": LOADS}).diagnosis
    assert (diagnosis.reason, "undefined symbol: lost" in diagnosis.summary) == (Reason.IMPORT_ERROR, True)
    report = prebuilt.examine(files | {"gadget/__init__.py": "pass"})
    assert (report.state, ["lost" in each for each in report.warnings]) == (State.UPSTREAM, [True])


def test_a_build_waits_for_the_dependencies_of_its_check_before_it_starts(prebuilt, tmp_path):
    unbuilt = prebuilt.dependency()
    files = {"PKG-INFO": f"Name: gadget\nVersion: 1.0\nRequires-Dist: {unbuilt}\n", "setup.py": "1 / 0"}
    sdist = write_sdist(tmp_path, "gadget", "1.0", files)
    report = prebuilt.examine({"gadget.py": "print 'old'"}, sdist=sdist, check="import gadget")
    assert (report.state, report.needs) == (State.WAITING, (unbuilt,))
