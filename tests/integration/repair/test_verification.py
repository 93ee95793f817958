"""What loading a wheel on a clean root proves, and what it excuses."""

import hashlib
import zipfile

import pytest

from tests.support.slots import NATIVE
from tests.support.wheels import make_wheel
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_common.wheels.checks import check_wheel

ARMV7 = BUILT_IN_TARGETS["bookworm-armv7l"]


def checked(builder, report, target):
    name = report.wheels[0].filename
    return check_wheel(
        builder.slot.output / name, filename=name, project="broken", version="1.0", target=target
    )


@pytest.mark.parametrize(
    "project", ["base", "ctypes-library", "import-cycle", "renamed-extension", "objects-to-hardware"]
)
def test_a_sound_wheel_is_delivered_with_nothing_to_add(builder, project):
    report = builder(project)
    (wheel,) = report.wheels
    assert (wheel.runtime_packages, report.warnings, report.repairs) == ((), (), ())
    assert hashlib.sha256((builder.slot.output / wheel.filename).read_bytes()).hexdigest() == wheel.sha256


def test_runtime_packages_leave_out_what_python_brings(builder):
    recipe = Recipe(debian_packages=("libffi-dev", "libyaml-dev"))
    assert builder("several-headers", recipe=recipe).wheels[0].runtime_packages == ("libyaml-0-2",)


def test_libraries_that_are_opened_by_name_are_runtime_packages(builder):
    report = builder("opens-library")
    assert (report.wheels[0].runtime_packages, report.warnings) == (("liblzo2-2", "libyaml-0-2"), ())


def test_so_are_those_that_an_extension_opens_and_was_built_with(builder):
    report = builder("extension-opens-library", recipe=Recipe(debian_packages=("liblzo2-dev",)))
    assert (report.wheels[0].runtime_packages, report.warnings) == (("liblzo2-2", "libyaml-0-2"), ())


def test_a_library_off_the_search_path_is_found_on_a_device_too(builder):
    report = builder("library-off-path")
    assert (len(report.wheels), len(report.repairs), report.warnings) == (1, 1, ())


def test_a_patch_that_does_not_fit_an_existing_file_still_fails(builder):
    unfit = {"answer.c": "long answer(void) { return 6 * 7; }\n"}
    assert builder("stale-patch", extra_files=unfit, period_tools_allowed=False).state is State.FAILED


def test_other_machines_copies_of_a_library_are_left_out(builder):
    binaries = checked(builder, builder("libraries-for-each-machine"), NATIVE).binaries
    assert [name for name in binaries if "libanswer" in name] == ["gadget/libanswer.so"]


def test_a_bundled_program_gets_its_libraries_too(builder):
    assert builder("bundled-program").wheels[0].runtime_packages == ("libyaml-0-2",)


def test_a_library_inside_a_dependency_is_not_held_against_the_wheel(private_builder, tmp_path):
    built = private_builder("ctypes-library").wheels[0].filename
    with zipfile.ZipFile(private_builder.slot.output / built) as wheel:
        library = wheel.read(next(name for name in wheel.namelist() if name.endswith(".so")))
    files = {"tool/__init__.py": "", "tool/libanswer.so": library}
    private_builder.upstream.add(make_wheel(tmp_path, "tool", files=files))
    report = private_builder("borrowed-library")
    assert ["links with libanswer.so from a dependency" in each for each in report.warnings] == [True]


@pytest.mark.parametrize(
    ("project", "warning"),
    [
        ("int-lengths", "without PY_SSIZE_T_CLEAN"),
        ("exits", "exit status 1"),
        ("lacks-dependency", "needs the Python module companion"),
        ("hopeless-fallback", "An optional extension did not compile"),
    ],
)
def test_a_good_wheel_with_a_reservation_is_published_with_a_warning(builder, project, warning):
    report = builder(project)
    assert report.state is State.BUILT
    assert [warning in each for each in report.warnings] == [True]


@pytest.mark.emulated
@pytest.mark.parametrize(("project", "is_safe"), [("base", False), ("armv6", True)])
def test_only_code_compiled_for_armv6_is_safe_for_it(builder, project, is_safe):
    report = builder(project, ARMV7)
    assert report.wheels[0].filename.endswith("-linux_armv7l.whl")
    assert checked(builder, report, ARMV7).safe_for_armv6 is is_safe
    assert not report.warnings


@pytest.mark.emulated
@pytest.mark.slow
def test_code_for_another_processor_is_named_so(builder):
    assert builder("x86-only", ARMV7).diagnosis.reason is Reason.UNSUPPORTED_ARCHITECTURE


@pytest.mark.emulated
def test_code_for_neon_is_compiled_for_it(builder):
    assert builder("neon-disabled", ARMV7).learned.options.c_flags == ("-mfpu=neon",)


@pytest.mark.emulated
def test_code_for_armv8_is_compiled_again_for_the_target(builder):
    report = builder("newer-processor", ARMV7)
    assert (report.state, list(report.learned.as_written().environment)) == (
        State.BUILT,
        ["WHEELFARM_DROP_FLAGS"],
    )
    assert not checked(builder, report, ARMV7).adaptive_binaries
