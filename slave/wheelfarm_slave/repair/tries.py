"""The two halves of a try: build with a change, and verify what came out."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfarm_common.diagnosis.findings import Finding, explain, find
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WheelWarning
from wheelfarm_common.wheels.checks import NewerProcessorError
from wheelfarm_slave.building import fake_pi
from wheelfarm_slave.building.attempt import Attempt, PipResult
from wheelfarm_slave.building.errors import BuildError, CorruptArchiveError, DownloadError, NoWheelError
from wheelfarm_slave.repair.changes import tools_from_debian, whole_recipe
from wheelfarm_slave.repair.crates import crate_mounts
from wheelfarm_slave.repair.gaps import fallback_findings, fallback_warning
from wheelfarm_slave.repair.history import Step
from wheelfarm_slave.repair.outcomes import (
    BuiltWheel,
    Outcome,
    diagnose_error,
    diagnose_limit,
    diagnose_refusal,
    noticed,
)
from wheelfarm_slave.repair.planning import Plan
from wheelfarm_slave.roots.apt import UnknownPackageError
from wheelfarm_slave.sandbox.limits import Exceeded, LimitError
from wheelfarm_slave.sandbox.runner import CHANGES_MB
from wheelfarm_slave.verify.verification import await_dependencies, verify
from wheelfarm_slave.wheel_edit.newer_libraries import Bundled, bundle_newer_libraries

_MAY_BE_AN_OLD_LIBRARY = (
    *(Reason.LIBRARY_TOO_OLD, Reason.MISSING_SYSTEM_PACKAGE, Reason.NEEDS_NETWORK),
    *(Reason.COMPILE_ERROR, Reason.IMPORT_ERROR, Reason.UNKNOWN),
)
_INT_LENGTHS = noticed(
    "int-lengths", "The extension passes lengths in a way that Python refuses.", Reason.UNSUPPORTED_PYTHON
)


@frozen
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
        self._made: list[Outcome] = []
        self._numbers = itertools.count(1)

    def build(self, step: Step) -> Unverified | Outcome:
        """Run pip with the operator's recipe and the change. A try that leaves nothing to verify is over."""
        attempt = self._attempt
        if step.sentence:
            self._announce(step.sentence)
        recipe = whole_recipe(attempt.order, step.change)
        if attempt.remaining() <= 0:
            return self._stopped(Exceeded.TIME)
        try:
            if recipe.check:
                await_dependencies(attempt)
            if earlier := self._outcome_of_same_inputs(recipe):
                attempt.log.note("That changes nothing for the build, so an earlier try's result stands.")
                return replace(earlier, seconds=0)
            attempt.log.note(f"Try {next(self._numbers)}")
            mounts = crate_mounts(attempt, recipe)
            result = attempt.try_build(recipe, provided=tools_from_debian(recipe), mounts=mounts)
        except InvalidWheelError as error:
            return Outcome(diagnosis=diagnose_error(error))
        except (BuildError, UnknownPackageError) as error:
            return self._not_run(error)
        # With several cores, one compiler at a time may still fit.
        if result.exceeded is Exceeded.MEMORY and attempt.slot.cores > 1:
            findings = (noticed("out-of-memory", "The build ran out of memory."),)
            outcome = replace(self._stopped(result.exceeded), findings=findings, is_final=False)
            return self._concluded(outcome, recipe, result)
        if result.exceeded:
            return self._concluded(self._stopped(result.exceeded), recipe, result)
        log = attempt.log.read(result.log_start, result.log_end)
        if result.wheels:
            return Unverified(recipe, result, log)
        outcome = failure_in(log, attempt.order.project, attempt.sdist().members)
        return self._concluded(outcome, recipe, result)

    def verify(self, built: Unverified) -> Outcome:
        self._attempt.slot.farm.progress("verifying")
        try:
            outcome = self._judge(built)
        except LimitError as error:
            outcome = self._stopped(error.exceeded)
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
        return next((outcome for outcome in self._made if outcome.inputs == inputs), None)

    def _concluded(self, outcome: Outcome, recipe: Recipe, result: PipResult) -> Outcome:
        outcome = replace(outcome, inputs=result.inputs, seconds=result.seconds)
        outcome = self._with_old_library(outcome, recipe)
        self._made.append(outcome)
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
        findings = (old.finding, *others)
        return replace(outcome, diagnosis=explain(findings), findings=findings, old_library=old)

    def _bundle_newer_libraries(self, wheel: Path, recipe: Recipe) -> Bundled:
        attempt = self._attempt
        if not (newer := attempt.newer_libraries(recipe)):
            return Bundled()
        root, disk_mb = attempt.roots.build(attempt.debian_packages(recipe)), attempt.order.limits.disk_mb
        bundled = bundle_newer_libraries(wheel, newer, root, attempt.roots, attempt.limits(), disk_mb)
        for each in bundled.libraries:
            attempt.log.note(f"bundling {each.name}, from {each.suite}'s {each.source} {each.version}")
        return bundled

    def _not_run(self, error: BuildError | UnknownPackageError) -> Outcome:
        needs = error.requirements if isinstance(error, NoWheelError) else ()
        diagnosis = diagnose_refusal(needs, self._attempt.order) if needs else diagnose_error(error)
        if diagnosis:
            self._attempt.log.note(diagnosis.summary)
        is_final = isinstance(error, DownloadError | CorruptArchiveError)
        return Outcome(diagnosis=diagnosis, needs=needs, has_run=False, is_final=is_final)

    def _stopped(self, limit: Exceeded) -> Outcome:
        return Outcome(diagnosis=diagnose_limit(limit, self._attempt.order.limits.disk_mb), is_final=True)

    def _judge(self, built: Unverified) -> Outcome:
        """Finish and load each wheel, and see what they lack."""
        attempt, inputs = self._attempt, built.result.inputs
        packages = attempt.debian_packages(built.recipe)
        bundled = [self._bundle_newer_libraries(path, built.recipe) for path in built.result.wheels]
        with attempt.stage("verify", is_charged=True):
            verified = tuple(verify(path, attempt, packages, inputs.pins) for path in built.result.wheels)
        if failures := [one_line(line) for each in verified for line in each.verdict.failures]:
            attempt.log.note("\n".join(f"cannot load {line}" for line in failures[:10]))
            return failure_to_load(failures)
        findings = fallback_findings(built.log, [path for each in verified for path in each.checked.binaries])
        gaps = self._plan.gaps(verified, packages, inputs.build_requirements, built.log)
        if unusable := next(filter(None, (each.verdict.diagnosis for each in verified)), None):
            # The part that is missing may be an extension that failed quietly.
            attempt.log.note(unusable.summary)
            return Outcome(diagnosis=unusable, findings=findings, gaps=gaps)
        wheels, warnings = [], list[WheelWarning]()
        for each, newer in zip(verified, bundled, strict=True):
            needed, python = each.verdict.runtime_packages, each.checked.requires_python
            libraries = newer.correct(each.libraries)
            wheels.append(BuiltWheel(each.path, needed, python, len(each.checked.binaries), libraries))
            warnings += [*newer.warnings, *each.verdict.warnings]
        warnings += self._plan.warnings
        is_32_bit = attempt.order.target.machine.debian == "armhf"
        if findings:
            attempt.log.note("The build passed, but left out an extension that did not compile.")
            warnings.insert(0, fallback_warning(explain(findings)))
        elif is_32_bit and any(each.has_int_lengths for each in verified):
            # Only where an int is as wide as a Py_ssize_t can the macro be defined behind the code's back.
            findings = (_INT_LENGTHS,)
        diagnosis = explain(findings) if findings else None
        return Outcome(tuple(wheels), diagnosis, findings, warnings=tuple(warnings), gaps=gaps)


def failure_in(log: str, project: str, members: Sequence[str]) -> Outcome:
    """The outcome of a try in which pip made no wheel. `members` are the sdist's files."""
    credible = [finding for finding in find(log) if _is_credible(finding, project, members)]
    symptoms = {name for finding in credible for name in finding.rule.explains}
    findings = tuple(finding for finding in credible if finding.rule.name not in symptoms)
    diagnosis = explain(findings)
    if diagnosis.reason is not Reason.OUT_OF_DISK:
        return Outcome(diagnosis=diagnosis, findings=findings)
    # A full disk of the slave's is a MachineError, so what a log calls full is the sandbox's root.
    summary = f"The build passed the sandbox's limit of {CHANGES_MB} MiB for files outside its own folders."
    advice = "Have it write to its source folder, $TMPDIR or /tmp, with a variable or a patch in a recipe."
    return Outcome(diagnosis=replace(diagnosis, summary=summary, advice=advice), is_final=True)


def _is_credible(finding: Finding, project: str, members: Sequence[str]) -> bool:
    """False where the slave knows better than the log."""
    subject = finding.subject or ""
    if finding.rule.name == "unsatisfied-requirement":
        # Once pip discards the sdist, it misses the project itself.
        return canonicalize_name(subject) != canonicalize_name(project)
    if finding.rule.name == "missing-cython-file":
        # Cython 3 no longer looks beside the file that imports it.
        return not any(f"/{member}".endswith(f"/{subject}") for member in members)
    # pip downloads nothing in a build.
    return finding.rule.reason is not Reason.DOWNLOAD_FAILED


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
        diagnosis = replace(diagnosis, subject="newer-processor")
        findings = (noticed("newer-processor", diagnosis.summary), *findings)
    return Outcome(diagnosis=diagnosis, findings=findings)
