"""Running a project's own tests against its wheel, and on a PC to see which failures are the device's."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.diagnosis.logs import verdict_note
from wheelfarm_common.model.builds import BuildReport, GivenWheel
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.states import State
from wheelfarm_common.model.suites import SuiteResult
from wheelfarm_common.model.text import one_line, printable, without_credentials
from wheelfarm_common.model.wheel_warnings import WheelWarning
from wheelfarm_common.wheels.survey import survey_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import BuildError, DownloadError, NoWheelError
from wheelfarm_slave.building.installation import read_metadata
from wheelfarm_slave.building.source import Source
from wheelfarm_slave.repair.outcomes import diagnose_error, diagnose_refusal
from wheelfarm_slave.roots.apt import UnknownPackageError
from wheelfarm_slave.suites.finding import Suite, describe_suite, files_to_read, find_test_files
from wheelfarm_slave.suites.outcomes import Outcome, Run, conclude, gaps, not_run
from wheelfarm_slave.suites.running import TestBed, from_debian, install, run_suite
from wheelfarm_slave.tasks.build import build_source
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.pc import NoAnswerError, pc_attempt, pc_target, upstreams_wheel

_READ_BYTES = 256 * 1024
_MAX_LOGGED_FAILURES = 20


def run_project_tests(given: GivenWheel, attempt: Attempt) -> BuildReport:
    try:
        result, warnings = _test(given, attempt)
    except NoWheelError as error:
        if not (refusal := diagnose_refusal(error.requirements, attempt.order)):
            return BuildReport(State.WAITING, needs=error.requirements)
        result, warnings = not_run(f"its dependency {refusal.subject} has no wheel")
    except DownloadError as error:
        attempt.log.note(verdict_note(diagnose_error(error)))
        return BuildReport(State.FAILED, diagnosis=diagnose_error(error))
    except (BuildError, InvalidWheelError, UnknownPackageError) as error:
        result, warnings = not_run(without_credentials(error.cause))
    attempt.log.note("\n".join([result.summary, *(f"warning: {warning}" for warning in warnings)]))
    return BuildReport(State.UPSTREAM, tests=result, warnings=tuple(warnings))


def _test(given: GivenWheel, attempt: Attempt) -> tuple[SuiteResult, list[WheelWarning]]:
    if not attempt.order.sdist.filename:
        return SuiteResult("There is no source to take tests from."), []
    source = attempt.sdist()
    if not find_test_files(source.members):
        return SuiteResult("Its source has no tests."), []
    wheel = attempt.fetch_wheel(given, attempt.slot.workspace)
    texts = source.read_texts(files_to_read(source.members), _READ_BYTES)
    suite = describe_suite(source.members, texts, read_metadata(wheel).requires)

    installation = Installation(wheel, attempt, attempt.slot.workspace / "tests")
    bed = _test_bed(wheel, suite, installation, attempt.order.recipe.runtime_packages)
    helpers = [name for name in suite.projects if name not in installation.dependencies.absent]
    attempt.log.note(one_line(f"testing {given.filename} with: {' '.join([*helpers, *bed.debian_packages])}"))
    device = _run(suite, source, bed, attempt)

    pc, why_no_pc = Run(), ""
    if device.named(Outcome.FAILED):
        try:
            pc = _run_on_pc(wheel, suite, device, bed, installation.dependencies.absent, attempt)
        except NoAnswerError as error:
            why_no_pc = f"they could not be run on a PC ({error.cause})"
    if doubted := gaps(device, pc):
        # A test of timing may fail once by chance.
        again = _run(suite, source, bed, attempt, only=doubted)
        passed = dict.fromkeys(again.named(Outcome.PASSED), Outcome.PASSED)
        details = {name: again.details[name] for name in again.named(Outcome.FAILED)}
        device = Run({**device.outcomes, **passed}, {**device.details, **details}, device.last_words)
    attempt.log.note(_account_of_failures(device, pc))
    return conclude(one_line(", ".join(suite.paths), 100), device, pc, why_no_pc)


def _test_bed(
    wheel: Path,
    suite: Suite,
    installation: Installation,
    packages: Sequence[str],
    helpers: Sequence[str] | None = None,
) -> TestBed:
    """`helpers` are the Debian packages for the tests, where those are known already."""
    installation.require_dependencies()
    installation.install_dependencies(also=suite.projects)
    installed = install(wheel, installation)
    if installation.dependencies.error:
        raise DownloadError(installation.dependencies.error, "Try again later.")
    if helpers is None:
        helpers = from_debian(suite, installation, {name.partition(".")[0] for name in installed})
    wanted = [name for name in (*packages, *helpers) if installation.roots.has_package(name)]
    return TestBed(installation.root(wanted), installation.site, installed, tuple(helpers))


def _run(suite: Suite, source: Source, bed: TestBed, attempt: Attempt, only: Sequence[str] = ()) -> Run:
    attempt.slot.farm.progress(f"running the project's tests on {attempt.order.target.name}")
    limits = replace(attempt.limits(), seconds=attempt.order.limits.test_seconds)
    return run_suite(suite, source, bed, limits, attempt.slot.workspace, only)


def _run_on_pc(
    wheel: Path, suite: Suite, device: Run, bed: TestBed, absent: Collection[str], attempt: Attempt
) -> Run:
    """The tests that the device got to, with the same helpers. Only the machine and the wheel differ."""
    order, target = attempt.order, pc_target(attempt.roots)
    if target is None:
        raise NoAnswerError("this slave is none")
    upstreams = upstreams_wheel(order, target)
    if target == order.target and (upstreams is None or upstreams.filename == wheel.name):
        return device
    suite = replace(suite, projects=tuple(name for name in suite.projects if name not in absent))
    with pc_attempt(order, attempt.slot, target, attempt.slot.workspace / "pc") as pc:
        packages = order.recipe.runtime_packages
        if upstreams:
            wheel = pc.fetch_wheel(upstreams, pc.slot.workspace)
        elif survey_wheel(wheel).binaries:
            attempt.log.note("building the source for a PC, to compare with")
            wheel, packages = _build_for_pc(pc)
        installation = Installation(wheel, pc, pc.slot.workspace / "tests")
        pc_bed = _test_bed(wheel, suite, installation, packages, bed.debian_packages)
        only = device.named(Outcome.PASSED, Outcome.FAILED, Outcome.SKIPPED)
        return _run(suite, attempt.sdist(), pc_bed, pc, only)


def _build_for_pc(pc: Attempt) -> tuple[Path, tuple[str, ...]]:
    report = build_source(pc, lambda _: None)
    if not report.wheels:
        raise BuildError(report.diagnosis.summary if report.diagnosis else "a build requirement has no wheel")
    return pc.slot.output / report.wheels[0].filename, report.wheels[0].runtime_packages


def _account_of_failures(device: Run, pc: Run) -> str:
    """For the log: those on the device alone first."""
    failures = list(dict.fromkeys([*gaps(device, pc), *device.named(Outcome.FAILED)]))
    lines = [f"{len(failures)} failed on the device"]
    for name in failures[:_MAX_LOGGED_FAILURES]:
        lines.append(one_line(f"{name} (on a PC: {pc.outcomes.get(name, 'not run')})"))
        lines += [f"  {line}" for line in printable(device.details[name]).splitlines()[-12:]]
    return "\n".join(lines)
