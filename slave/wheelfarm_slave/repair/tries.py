"""The two halves of a try: build with a change, and verify what came out."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfarm_common.diagnosis.findings import Finding, explain, find
from wheelfarm_common.model.builds import MAX_WHEELS_PER_BUILD, Diagnosis
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_common.wheels.checks import NewerProcessorError
from wheelfarm_slave.building import fake_pi
from wheelfarm_slave.building.attempt import Attempt, Inputs, PipResult
from wheelfarm_slave.building.errors import BuildError, CorruptArchiveError, DownloadError, NoWheelError
from wheelfarm_slave.repair.changes import TOOLS_FROM_DEBIAN, whole_recipe
from wheelfarm_slave.repair.crates import crate_mounts
from wheelfarm_slave.repair.gaps import fallback_findings
from wheelfarm_slave.repair.history import Step
from wheelfarm_slave.repair.outcomes import (
    INT_LENGTHS,
    LIMITS,
    BuiltWheel,
    Outcome,
    diagnose_disk_limit,
    diagnose_error,
    diagnose_full_root,
    diagnose_refusal,
    noticed,
)
from wheelfarm_slave.repair.planning import Plan
from wheelfarm_slave.roots.apt import UnknownPackageError
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import Exceeded, LimitError
from wheelfarm_slave.verify.verification import Verification, await_dependencies, verify
from wheelfarm_slave.wheel_edit.newer_libraries import Bundled, bundle_newer_libraries

_MAY_BE_AN_OLD_LIBRARY = (
    *(Reason.LIBRARY_TOO_OLD, Reason.MISSING_SYSTEM_PACKAGE, Reason.NEEDS_NETWORK),
    *(Reason.COMPILE_ERROR, Reason.IMPORT_ERROR, Reason.UNKNOWN),
)


@dataclass(frozen=True)
class Unverified:
    """A try in which pip made wheels."""

    recipe: Recipe
    result: PipResult
    log: str


class Tries:
    def __init__(self, attempt: Attempt, plan: Plan, announce: Callable[[str], None]) -> None:
        self._attempt = attempt
        self._plan = plan
        self._announce = announce
        self._made: list[tuple[Inputs, Outcome]] = []
        self._numbers = itertools.count(1)

    def build(self, step: Step) -> Unverified | Outcome:
        """Run pip with the operator's recipe and the change. A try that leaves nothing to verify is over."""
        attempt = self._attempt
        if step.sentence:
            self._announce(step.sentence)
        recipe = whole_recipe(attempt.order, step.change)
        if attempt.remaining() <= 0:
            return Outcome(diagnosis=LIMITS[Exceeded.TIME], is_final=True)
        try:
            if recipe.check:
                await_dependencies(attempt)
            if earlier := self._outcome_of_same_inputs(recipe):
                attempt.log.note("That changes nothing for the build, so an earlier try's result stands.")
                return replace(earlier, seconds=0)
            attempt.log.note(f"Try {next(self._numbers)}")
            mounts = try_mounts(attempt, recipe)
            result = attempt.try_build(recipe, provided=tools_from_debian(recipe), mounts=mounts)
        except InvalidWheelError as error:
            return Outcome(diagnosis=diagnose_error(error))
        except (BuildError, UnknownPackageError) as error:
            return self._not_run(error)
        if result.exceeded:
            return self._concluded(self._stopped(result.exceeded), recipe, result)
        log = attempt.log.read(result.log_start, result.log_end)
        if result.wheels:
            return Unverified(recipe, result, log)
        return self._concluded(failure_in(log, attempt.order.project), recipe, result)

    def verify(self, built: Unverified) -> Outcome:
        try:
            bundled = [self._bundle_newer_libraries(wheel, built.recipe) for wheel in built.result.wheels]
            outcome = _with_bundled(self._judge(built, self._verify_wheels(built)), bundled)
        except LimitError as error:
            outcome = Outcome(diagnosis=LIMITS[error.exceeded], is_final=True)
        except InvalidWheelError as error:
            outcome = _refused_wheel(error, built.log)
            self._attempt.log.note(diagnose_error(error).summary)
        except (BuildError, UnknownPackageError) as error:
            return self._not_run(error)
        if built.recipe.options.as_pi:
            outcome = replace(outcome, warnings=(fake_pi.WARNING, *outcome.warnings))
        return self._concluded(outcome, built.recipe, built.result)

    def _outcome_of_same_inputs(self, recipe: Recipe) -> Outcome | None:
        """A constraint may rule out nothing, the tools of a date may be today's, and so on."""
        if not self._made:
            return None
        inputs = self._attempt.prepare(recipe, tools_from_debian(recipe)).inputs
        return next((outcome for earlier, outcome in self._made if earlier == inputs), None)

    def _concluded(self, outcome: Outcome, recipe: Recipe, result: PipResult) -> Outcome:
        outcome = replace(
            self._with_old_library(outcome, recipe),
            build_requirements=result.build_requirements,
            debian_packages=result.debian_packages,
            seconds=result.seconds,
            used_native_tools=bool(result.inputs.native_tools),
        )
        self._made.append((result.inputs, outcome))
        return outcome

    def _with_old_library(self, outcome: Outcome, recipe: Recipe) -> Outcome:
        attempt = self._attempt
        findings = outcome.findings if outcome.reason in _MAY_BE_AN_OLD_LIBRARY else ()
        if not findings and not outcome.gaps:
            return outcome
        in_use = {each.package: each.source for each in attempt.newer_libraries(recipe)}
        root = attempt.roots.build(attempt.debian_packages(recipe))
        if (old := self._plan.old_libraries.find(findings, outcome.gaps, root, in_use)) is None:
            return outcome
        attempt.log.note(old.summary)
        if not old.evidence:
            return replace(outcome, old_library=old)
        # The compiler's other errors follow from this one. Flags that silence them would give a broken wheel.
        others = [each for each in findings if each.rule.reason not in (Reason.COMPILE_ERROR, Reason.UNKNOWN)]
        return replace(
            outcome, diagnosis=old.finding.diagnosis, findings=(old.finding, *others), old_library=old
        )

    def _bundle_newer_libraries(self, wheel: Path, recipe: Recipe) -> Bundled:
        attempt = self._attempt
        if not (newer := attempt.newer_libraries(recipe)):
            return Bundled()
        root, disk_mb = attempt.roots.build(attempt.debian_packages(recipe)), attempt.order.limits.disk_mb
        bundled = bundle_newer_libraries(wheel, newer, root, attempt.roots, attempt.limits(), disk_mb)
        for library in bundled.libraries:
            attempt.log.note(
                f"bundling {library.name}, from {library.suite}'s {library.source} {library.version}"
            )
        return bundled

    def _not_run(self, error: BuildError | UnknownPackageError) -> Outcome:
        if isinstance(error, NoWheelError):
            outcome = lacking_wheels(error.requirements, self._attempt.order.refused_requirements)
        else:
            is_final = isinstance(error, DownloadError | CorruptArchiveError)
            outcome = Outcome(diagnosis=diagnose_error(error), has_run=False, is_final=is_final)
        if outcome.diagnosis:
            self._attempt.log.note(outcome.diagnosis.summary)
        return outcome

    def _stopped(self, limit: Exceeded) -> Outcome:
        disk_mb = self._attempt.order.limits.disk_mb
        diagnosis = diagnose_disk_limit(disk_mb) if limit is Exceeded.DISK else LIMITS[limit]
        if limit is Exceeded.MEMORY and self._attempt.slot.cores > 1:
            return Outcome(diagnosis=diagnosis, findings=(noticed("memory-limit", diagnosis.summary),))
        return Outcome(diagnosis=diagnosis, is_final=True)

    def _verify_wheels(self, built: Unverified) -> list[Verification]:
        attempt, started, result = self._attempt, time.monotonic(), built.result
        if len(result.wheels) > MAX_WHEELS_PER_BUILD:
            raise InvalidWheelError(f"The build made more than {MAX_WHEELS_PER_BUILD} wheels")
        attempt.slot.farm.progress("verifying")
        packages = attempt.debian_packages(built.recipe)
        try:
            return [verify(wheel, attempt, packages, result.build_requirements) for wheel in result.wheels]
        finally:
            attempt.timings["verify"] = attempt.timings.get("verify", 0) + time.monotonic() - started

    def _judge(self, built: Unverified, verified: list[Verification]) -> Outcome:
        if failures := [one_line(line) for each in verified for line in each.verdict.failures]:
            self._attempt.log.note("\n".join(f"cannot load {line}" for line in failures[:10]))
            return failure_to_load(failures)
        wheels = tuple(
            BuiltWheel(
                each.path,
                each.verdict.runtime_packages,
                each.checked.requires_python,
                len(each.checked.binaries),
            )
            for each in verified
        )
        findings = fallback_findings(built.log, [path for each in verified for path in each.checked.binaries])
        gaps = self._plan.gaps(
            verified, self._attempt.debian_packages(built.recipe), built.result.build_requirements, built.log
        )
        if unusable := next(filter(None, (each.verdict.diagnosis for each in verified)), None):
            # The part that is missing may be an extension that failed quietly.
            self._attempt.log.note(unusable.summary)
            return Outcome(diagnosis=unusable, findings=findings, gaps=gaps)
        warnings = tuple(warning for each in verified for warning in each.verdict.warnings)
        warnings = (*warnings, *self._plan.warnings)
        if findings:
            self._attempt.log.note("The build passed, but left out an extension that did not compile.")
            diagnosis = explain(findings)
            cause = diagnosis.summary.rstrip(".")
            sentence = (
                f"An optional extension did not compile ({cause}): if you need it, try another release."
            )
            warnings = (WheelWarning(WarningCode.ABSENT_EXTENSION, sentence), *warnings)
            return Outcome(wheels, diagnosis, findings, warnings=warnings, gaps=gaps)
        # Only where an int is as wide as a Py_ssize_t can the macro be defined behind the code's back.
        is_32_bit = self._attempt.order.target.machine.debian == "armhf"
        if is_32_bit and any(each.has_int_lengths for each in verified):
            findings = (noticed("int-lengths", INT_LENGTHS.summary),)
            return Outcome(wheels, INT_LENGTHS, findings, warnings=warnings, gaps=gaps)
        return Outcome(wheels, warnings=warnings, gaps=gaps)


def try_mounts(attempt: Attempt, recipe: Recipe) -> list[Mount]:
    """What a try needs beside its root and its source."""
    if not recipe.options.fetch_crates:
        return []
    root = attempt.roots.build(recipe.debian_packages)
    return crate_mounts(attempt, attempt.native.without_wheels(root, recipe.options).root)


def failure_in(log: str, project: str) -> Outcome:
    """The outcome of a try in which pip made no wheel."""
    findings = tuple(finding for finding in find(log) if _is_credible(finding, project))
    if findings and findings[0].rule.reason is Reason.OUT_OF_DISK:
        return Outcome(diagnosis=diagnose_full_root(findings[0].evidence), is_final=True)
    return Outcome(diagnosis=explain(findings), findings=findings)


def failure_to_load(failures: list[str]) -> Outcome:
    findings = find("\n".join(failures))
    diagnosis = Diagnosis(
        Reason.IMPORT_ERROR,
        one_line(f"The wheel does not load on a clean system: {failures[0]}"),
        findings[0].diagnosis.advice if findings else "Use another release, or report it to the project.",
        tuple(failures[:5]),
        findings[0].diagnosis.subject if findings else None,
    )
    return Outcome(diagnosis=diagnosis, findings=findings)


def _refused_wheel(error: InvalidWheelError, log: str) -> Outcome:
    diagnosis = diagnose_error(error)
    # An extension that fails quietly can leave the wheel with nothing in it.
    findings = fallback_findings(log, ())
    if isinstance(error, NewerProcessorError):
        findings = (noticed("newer-processor", diagnosis.summary), *findings)
    return Outcome(diagnosis=diagnosis, findings=findings)


def lacking_wheels(needs: tuple[str, ...], refused_requirements: dict[str, str]) -> Outcome:
    """The outcome of a try whose build requirements have no wheel for the target."""
    projects = [_project_of(need) for need in needs]
    refused = {_project_of(text): why for text, why in refused_requirements.items()}
    diagnosis = next((diagnose_refusal(name, refused[name]) for name in projects if name in refused), None)
    packages = " ".join(TOOLS_FROM_DEBIAN[name] for name in projects if name in TOOLS_FROM_DEBIAN)
    finding = noticed("tool-without-wheel", "A build tool has no wheel for the target", packages)
    return Outcome(diagnosis=diagnosis, findings=(finding,) if packages else (), needs=needs, has_run=False)


def _is_credible(finding: Finding, project: str) -> bool:
    """A build downloads nothing. And once pip discards the sdist, it misses the project itself."""
    is_itself = canonicalize_name(finding.subject or "") == canonicalize_name(project)
    is_discarded = is_itself and finding.rule.name == "unsatisfied-requirement"
    return finding.rule.reason is not Reason.DOWNLOAD_FAILED and not is_discarded


def _with_bundled(outcome: Outcome, bundled: list[Bundled]) -> Outcome:
    if not outcome.wheels:
        return outcome
    pairs = zip(outcome.wheels, bundled, strict=True)
    wheels = tuple(replace(wheel, newer_libraries=each.libraries) for wheel, each in pairs)
    warnings = tuple(warning for each in bundled for warning in each.warnings)
    return replace(outcome, wheels=wheels, warnings=(*warnings, *outcome.warnings))


def tools_from_debian(recipe: Recipe) -> set[str]:
    """The build requirements that the recipe's Debian packages stand in for."""
    tools = {name for name, package in TOOLS_FROM_DEBIAN.items() if package in recipe.debian_packages}
    return tools - set(map(_project_of, recipe.build_requirements))


def _project_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)
