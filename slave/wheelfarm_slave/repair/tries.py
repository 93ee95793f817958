"""The two halves of a try: build with a change, and verify what came out."""

import itertools
import json
import time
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
from wheelfarm_slave.building.attempt import Attempt, PipResult
from wheelfarm_slave.building.errors import BuildError, CorruptArchiveError, DownloadError, NoWheelError
from wheelfarm_slave.repair import fake_pi
from wheelfarm_slave.repair.changes import TOOLS_FROM_DEBIAN, Change, whole_recipe
from wheelfarm_slave.repair.crates import crate_mounts
from wheelfarm_slave.repair.gaps import fallback_findings, gap_warnings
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
from wheelfarm_slave.roots.native_tools import with_native_tools
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import Exceeded, LimitError
from wheelfarm_slave.verify.loading import await_dependencies
from wheelfarm_slave.verify.verification import Verification, verify

_SHIMS = Mount(Path(__file__).with_name("shims"), "/opt/shims")
_REGENERATE = Mount(Path(__file__).with_name("regenerate.sh"), "/opt/regenerate.sh")
_REGENERATING_COMPILERS = Recipe(
    environment={"CC": f"sh {_REGENERATE.destination} gcc", "CXX": f"sh {_REGENERATE.destination} g++"}
)


@dataclass(frozen=True)
class Unverified:
    """A try in which pip made wheels."""

    recipe: Recipe
    result: PipResult
    log: str
    started: float


class Tries:
    def __init__(self, attempt: Attempt, plan: Plan) -> None:
        self._attempt = attempt
        self._plan = plan
        self._numbers = itertools.count(1)
        self._successes: list[tuple[Recipe, Outcome]] = []

    def build(self, change: Change) -> Unverified | Outcome:
        """Run pip with the operator's recipe and the change. A try that leaves nothing to verify is over."""
        attempt, started = self._attempt, time.monotonic()
        attempt.log.note(f"Try {next(self._numbers)}")
        recipe = whole_recipe(attempt.order, change)
        if attempt.remaining() <= 0:
            return Outcome(diagnosis=LIMITS[Exceeded.TIME], is_final=True)
        try:
            if same := next((each for tried, each in self._successes if self._is_same(tried, recipe)), None):
                attempt.log.note("The other Debian packages depend on it, so the last build stands.")
                return same
            if recipe.check:
                await_dependencies(attempt)
            result = self._run_pip(recipe, change.links)
        except InvalidWheelError as error:
            return Outcome(diagnosis=diagnose_error(error))
        except (BuildError, UnknownPackageError) as error:
            return self._not_run(error)
        if result.exceeded:
            return _with_inputs(self._stopped(result.exceeded), result)
        log = attempt.log.read(result.log_start, result.log_end)
        if result.wheels:
            return Unverified(recipe, result, log, started)
        return _with_inputs(failure_in(log, attempt.order.project), result)

    def verify(self, built: Unverified) -> Outcome:
        try:
            outcome = self._judge(built, self._verify_wheels(built))
        except LimitError as error:
            outcome = Outcome(diagnosis=LIMITS[error.exceeded], is_final=True)
        except InvalidWheelError as error:
            outcome = _refused_wheel(error, built.log)
            self._attempt.log.note(diagnose_error(error).summary)
        except (BuildError, UnknownPackageError) as error:
            return self._not_run(error)
        if Change.from_recipe(built.recipe).as_pi:
            outcome = replace(outcome, warnings=(fake_pi.WARNING, *outcome.warnings))
        outcome = replace(_with_inputs(outcome, built.result), seconds=time.monotonic() - built.started)
        if outcome.is_success:
            self._successes.append((built.recipe, outcome))
        return outcome

    def _run_pip(self, recipe: Recipe, links: dict[str, str]) -> PipResult:
        attempt, asked, mounts = self._attempt, Change.from_recipe(recipe), [_REGENERATE, _SHIMS]
        if asked.regenerate_cython:
            recipe = _REGENERATING_COMPILERS | recipe
        if asked.fetch_crates:
            root = attempt.roots.build(recipe.debian_packages)
            mounts += crate_mounts(attempt, with_native_tools(attempt.roots, root, recipe.environment).root)
        if links:
            listed = attempt.slot.workspace / "source-links.json"
            listed.write_text(json.dumps(links))
            mounts.append(Mount(listed, f"/opt/{listed.name}"))
        if asked.as_pi:
            mounts += fake_pi.mounts(attempt.slot.workspace / "fake-pi")
        return attempt.try_build(recipe, provided=_tools_from_debian(recipe), mounts=mounts)

    def _is_same(self, one: Recipe, other: Recipe) -> bool:
        """Whether they differ only in naming Debian packages that both get anyway."""
        root = self._attempt.roots.build
        return (
            replace(one, debian_packages=other.debian_packages) == other
            and _tools_from_debian(one) == _tools_from_debian(other)
            and root(one.debian_packages).added == root(other.debian_packages).added
        )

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
        packages = built.recipe.debian_packages
        try:
            return [verify(wheel, attempt, packages, result.build_requirements) for wheel in result.wheels]
        finally:
            attempt.timings["verify"] = attempt.timings.get("verify", 0) + time.monotonic() - started

    def _judge(self, built: Unverified, verified: list[Verification]) -> Outcome:
        if failures := [one_line(line) for each in verified for line in each.judgement.failures]:
            self._attempt.log.note("\n".join(f"cannot load {line}" for line in failures[:10]))
            return failure_to_load(failures)
        wheels = tuple(
            BuiltWheel(
                each.path,
                each.judgement.runtime_packages,
                each.checked.requires_python,
                len(each.checked.binaries),
            )
            for each in verified
        )
        findings = fallback_findings(built.log, [path for each in verified for path in each.checked.binaries])
        gaps = self._plan.gaps(
            verified, built.recipe.debian_packages, built.result.build_requirements, built.log
        )
        if unusable := next(filter(None, (each.judgement.diagnosis for each in verified)), None):
            # The part that is missing may be an extension that failed quietly.
            self._attempt.log.note(unusable.summary)
            return Outcome(diagnosis=unusable, findings=findings, gaps=gaps)
        warnings = tuple(warning for each in verified for warning in each.judgement.warnings)
        warnings = (*gap_warnings(gaps), *warnings)
        if findings:
            self._attempt.log.note("The build passed, but left out an extension that did not compile.")
            diagnosis = explain(findings)
            sentence = f"An optional extension did not compile. {diagnosis.summary}"
            warnings = (WheelWarning(WarningCode.ABSENT_EXTENSION, sentence), *warnings)
            return Outcome(wheels, diagnosis, findings, warnings=warnings, gaps=gaps)
        # Only where an int is as wide as a Py_ssize_t can the macro be defined behind the code's back.
        is_32_bit = self._attempt.order.target.machine.debian == "armhf"
        if is_32_bit and any(each.has_int_lengths for each in verified):
            findings = (noticed("int-lengths", INT_LENGTHS.summary),)
            return Outcome(wheels, INT_LENGTHS, findings, warnings=warnings, gaps=gaps)
        return Outcome(wheels, warnings=warnings, gaps=gaps)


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


def _with_inputs(outcome: Outcome, result: PipResult) -> Outcome:
    return replace(
        outcome,
        build_requirements=result.build_requirements,
        debian_packages=result.debian_packages,
        used_native_tools=result.used_native_tools,
    )


def _tools_from_debian(recipe: Recipe) -> set[str]:
    """The build requirements that the recipe's Debian packages stand in for."""
    tools = {name for name, package in TOOLS_FROM_DEBIAN.items() if package in recipe.debian_packages}
    return tools - set(map(_project_of, recipe.build_requirements))


def _project_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)
