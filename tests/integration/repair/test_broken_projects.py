"""Each rule meets a project that is really broken in its way, and repairs it or gives the reason."""

import pytest

from tests.support.broken_projects import RECORDINGS, replay
from tests.support.projects import PACKAGES
from wheelfarm_common.diagnosis.findings import find
from wheelfarm_common.diagnosis.logs import diagnose_log
from wheelfarm_common.diagnosis.rulebook import rules
from wheelfarm_common.model.states import Reason, State
from wheelfarm_slave.repair.changes import describe
from wheelfarm_slave.repair.propose import remedies

YAML = "Debian's libyaml-dev"
LINKED = "LDFLAGS=-Wl,--push-state,--no-as-needed,{},--pop-state"
BOTH = "CFLAGS={0}, CXXFLAGS={0}"
REPAIRED = {
    "setuptools-2to3": "setuptools<58",
    "setuptools-pkg-resources": "the build requirement setuptools, setuptools<81",
    "setuptools-feature": "setuptools<46",
    "setuptools-strictness": "setuptools<66, wheel<0.39",
    "setuptools-internals": "setuptools<71",
    "wheel-internals": "the build requirement wheel, wheel<0.38",
    "project-table": "setuptools<61",
    "cython-3": "Cython<3",
    "numpy-2": "numpy<2",
    "cmake-4": "CMAKE_POLICY_VERSION_MINIMUM=3.5",
    "cmake-too-old": "the build requirement cmake",
    "version-from-repository": "SETUPTOOLS_SCM_PRETEND_VERSION={version}, PBR_VERSION={version}, "
    "PDM_BUILD_SCM_VERSION={version}, POETRY_DYNAMIC_VERSIONING_BYPASS={version}",
    "missing-module": "the build requirement six",
    "missing-cython": "the build requirement Cython",
    "missing-generated-source": "the build requirement Cython",
    "make-failed": "WHEELFARM_JOBS=1",
    "missing-python-header": "the build requirement pybind11",
    "stale-cython-output": "the build requirement Cython, Cython<3, CYTHON_FORCE_REGEN=1",
    "missing-atomics": LINKED.format("-latomic"),
    "unlinked-atomics": LINKED.format("-latomic"),
    "missing-cpp-runtime": LINKED.format("-lstdc++"),
    "common-symbols": "CFLAGS=-fcommon",
    "missing-header": YAML,
    "header-off-path": "Debian's libxml2-dev, CPATH=/usr/include/libxml2",
    "several-headers": f"Debian's libffi-dev, {YAML}",
    "missing-library": YAML,
    "missing-fortran": "Debian's gfortran",
    "missing-program": "Debian's m4",
    "missing-pkg-config-module": YAML,
    "missing-cmake-package": "Debian's libbz2-dev",
    "missing-shared-library": "Debian's libyaml-0-2",
    "missing-system-file": YAML,
    "missing-autoconf-macro": "Debian's automake, Debian's libtool",
    "missing-development-files": YAML,
    "missing-development-packages": f"{YAML}, Debian's libbz2-dev",
    "misleading-notice": YAML,
    "configure-failed": YAML,
    "exception": YAML,
    "absent-optional": YAML,
    "complaint": YAML,
    "last-words": YAML,
    "library-not-located": YAML,
    "instructions": YAML,
    "warnings-as-errors": "CFLAGS=-w, CXXFLAGS=-w",
    "lenient-compiler": "CFLAGS=-fpermissive, CXXFLAGS=-fpermissive -Wno-narrowing",
    "older-cpp-standard": "CXXFLAGS=-std=gnu++14",
    "implied-include": BOTH.format("-include /opt/shims/implied.hpp"),
    "old-python-api": BOTH.format("-I/opt/shims/python"),
    "removed-from-libc": BOTH.format("-I/opt/shims/libc"),
    "implied-device-macros": BOTH.format("-include sys/sysmacros.h"),
    "foreign-flags": describe(remedies("foreign-flags")[0]),
    "arm32-flags": "WHEELFARM_DROP_FLAGS=-mfpu=* -mfloat-abi=* -marm -mthumb*",
    "newer-cpp-standard": "WHEELFARM_LAST_FLAGS=-std=gnu++17",
    "missing-boost-component": "Debian's libboost-atomic-dev",
    "system-switch": "BROKEN_USE_SYSTEM_LIBS=1",
    "stale-pybind11": describe(remedies("stale-pybind11")[0]),
    "cmake-download": "Debian's liblzma-dev, CMAKE_TOOLCHAIN_FILE=/opt/shims/find-before-fetching.cmake",
    "unlinked-library": f"{YAML}, {LINKED.format('-lyaml')}",
    "abandoned-extension": "Debian's m4",
    "silent-fallback": YAML,
    "own-copy": "BROKEN_USE_BUNDLED=1",
    "quiet-cython": "the build requirement Cython",
    "other-case": "Docs/About.txt as a link to docs/about.txt",
    "version-variable": "VERSION=v{version}",
    "stale-patch": "WHEELFARM_LENIENT_PATCH=1",
}
FAILING = {
    "out-of-memory": "out-of-memory",
    "out-of-disk": "out-of-disk",
    "metadata-mismatch": "metadata-mismatch",
    "requires-python": "unsupported-python",
    "refuses-to-build": "refuses-to-build",
    "unsupported-platform": "unsupported-architecture",
    "python-2-syntax": "unsupported-python",
    "pip-internals": "incompatible-build-tool",
    "removed-from-python": "unsupported-python",
    "unsatisfied-requirement": "missing-build-requirement",
    "python-2-api": "import-error",
    "needs-network": "needs-network",
    "unknown-header": "missing-system-package",
    "missing-source-file": "incomplete-sdist",
    "missing-cython-file": "incomplete-sdist",
    "needs-other-hardware": "unsupported-architecture",
    "undefined-symbol": "import-error",
    "compile-error": "compile-error",
    "wide-time": "compile-error",
    "rust-too-old": "incompatible-build-tool",
    "invalid-wheel": "invalid-wheel",
    "empty-wheel": "invalid-wheel",
    "crashes": "import-error",
    "wrong-entry-point": "import-error",
}
RULES = {rule.name for rule in rules()}
# One real build for each kind of change and for each shim, and those that verification decides.
# The others are replayed from their recorded logs.
BUILT_FOR_REAL = {
    *("setuptools-2to3", "missing-module", "version-from-repository", "make-failed", "stale-cython-output"),
    *("common-symbols", "unlinked-library", "header-off-path", "foreign-flags", "newer-cpp-standard"),
    *("old-python-api", "removed-from-libc", "implied-include", "cmake-download"),
    *("abandoned-extension", "silent-fallback", "empty-wheel", "crashes", "wrong-entry-point"),
    *("unsatisfied-requirement", "own-copy", "quiet-cython", "other-case", "out-of-disk", "stale-patch"),
}


def report_on(project, builder):
    if project in BUILT_FOR_REAL:
        # The replays cover the last resort, which would only build each failing project once more.
        return builder(project, period_tools_allowed=False)
    return replay(builder, project)


def test_every_recording_is_replayed():
    replayed = {*REPAIRED, *FAILING, "download-failed"} - BUILT_FOR_REAL
    assert {path.stem for path in RECORDINGS.iterdir()} == replayed


def test_every_rule_has_a_project():
    assert not RULES - {folder.name for folder in (PACKAGES / "broken").iterdir()}


def test_a_download_by_the_build_itself_is_not_the_farms_to_retry(builder):
    assert replay(builder, "download-failed").diagnosis.reason is not Reason.DOWNLOAD_FAILED
    assert find(builder.slot.log.read_text())[0].rule.name == "download-failed"


def assert_repaired_as_expected(project, report, builder):
    assert describe(report.learned) == REPAIRED[project]
    log = builder.slot.log.read_text()
    assert all(sentence in log for sentence in report.repairs)
    if project in RULES:
        assert project in {each.rule.name for each in find(log.replace("wheelfarm: cannot load", ""))}


@pytest.mark.parametrize("project", [name for name in REPAIRED if name in BUILT_FOR_REAL])
def test_a_project_is_repaired_with_just_what_it_needs(builder, project):
    report = report_on(project, builder)
    assert (report.state, report.warnings) == (State.BUILT, ())
    assert_repaired_as_expected(project, report, builder)
    with builder.slot.log.open() as stream:
        assert diagnose_log(stream) is None


@pytest.mark.parametrize("project", [name for name in REPAIRED if name not in BUILT_FOR_REAL])
def test_recorded_failures_lead_to_the_change_that_passed_when_they_were_recorded(builder, project):
    """A replay makes no wheel, so it shows only which repairs are chosen."""
    assert_repaired_as_expected(project, replay(builder, project), builder)


@pytest.mark.parametrize("project", FAILING)
def test_a_project_that_nothing_repairs_fails_with_its_reason(builder, project):
    report = report_on(project, builder)
    assert (report.state, report.diagnosis.reason) == (State.FAILED, FAILING[project])
    assert report.diagnosis.evidence and report.diagnosis.advice
    assert project != "out-of-disk" or "256 MiB" in report.diagnosis.summary
    assert not list(builder.slot.output.iterdir())
    with builder.slot.log.open() as stream:
        assert diagnose_log(stream).reason == FAILING[project]
