"""One try with one recipe: build, verify, and say how it ended."""

import itertools
import time
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfarm_common.diagnosis.findings import Finding, explain, find
from wheelfarm_common.model.builds import MAX_WHEELS_PER_BUILD, Diagnosis
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line
from wheelfarm_slave.building.attempt import Attempt, Trial
from wheelfarm_slave.building.errors import BuildError, CorruptArchiveError, DownloadError, NoWheelError
from wheelfarm_slave.repair import fake_pi
from wheelfarm_slave.repair.changes import whole_recipe
from wheelfarm_slave.repair.crates import crate_mounts
from wheelfarm_slave.repair.fallback import fallback_findings, feature_warnings
from wheelfarm_slave.repair.obstacles import INT_LENGTHS, LIMITS, diagnose_error, diagnose_refusal
from wheelfarm_slave.repair.outcome import BuiltWheel, Outcome
from wheelfarm_slave.repair.proposals import project_of, tools_provided
from wheelfarm_slave.roots.apt import UnknownPackageError
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import Exceeded
from wheelfarm_slave.verify.loading import LimitError
from wheelfarm_slave.verify.verification import Verification, verify

_SHIMS = Mount(Path(__file__).with_name("shims"), "/opt/shims")
_REGENERATE = Mount(Path(__file__).with_name("regenerate.sh"), "/opt/regenerate.sh")
_REGENERATING_COMPILERS = Recipe(
    environment={"CC": f"sh {_REGENERATE.destination} gcc", "CXX": f"sh {_REGENERATE.destination} g++"}
)


class Tries:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._numbers = itertools.count(1)
        self._successes: list[tuple[Recipe, Outcome]] = []

    def run(self, learned: Recipe) -> Outcome:
        """Try with the operator's recipe and what has been learned beyond it."""
        attempt, started = self._attempt, time.monotonic()
        attempt.log.note(f"Try {next(self._numbers)}")
        recipe = whole_recipe(attempt.order, learned)
        outcome = self._build(recipe)
        if outcome.is_success:
            self._successes.append((recipe, outcome))
        if not outcome.has_run and outcome.diagnosis:
            attempt.log.note(outcome.diagnosis.summary)
        return replace(outcome, seconds=time.monotonic() - started)

    def _build(self, recipe: Recipe) -> Outcome:
        attempt = self._attempt
        if attempt.remaining() <= 0:
            return Outcome(diagnosis=LIMITS[Exceeded.TIME], is_final=True)
        try:
            if same := next((each for tried, each in self._successes if self._is_same(tried, recipe)), None):
                attempt.log.note("The other Debian packages depend on it, so the last build stands.")
                return same
            if "CYTHON_FORCE_REGEN" in recipe.environment:
                recipe = _REGENERATING_COMPILERS | recipe
            trial = attempt.try_build(recipe, provided=tools_provided(recipe), mounts=self._mounts(recipe))
            outcome = self._judge(trial, recipe)
        except NoWheelError as error:
            return self._lacking(error.requirements)
        except InvalidWheelError as error:
            return Outcome(diagnosis=diagnose_error(error))
        except (BuildError, UnknownPackageError) as error:
            is_final = isinstance(error, DownloadError | CorruptArchiveError)
            return Outcome(diagnosis=diagnose_error(error), has_run=False, is_final=is_final)
        if fake_pi.is_asked_for(recipe):
            outcome = replace(outcome, warnings=(fake_pi.WARNING, *outcome.warnings))
        return replace(
            outcome, build_requirements=trial.build_requirements, debian_packages=trial.debian_packages
        )

    def _is_same(self, one: Recipe, other: Recipe) -> bool:
        """Whether they differ only in naming Debian packages that both get anyway."""
        root = self._attempt.roots.build
        return (
            replace(one, debian_packages=other.debian_packages) == other
            and tools_provided(one) == tools_provided(other)
            and root(one.debian_packages).added == root(other.debian_packages).added
        )

    def _mounts(self, recipe: Recipe) -> list[Mount]:
        attempt, mounts = self._attempt, [_REGENERATE, _SHIMS]
        if "CARGO_NET_OFFLINE" in recipe.environment:
            mounts += crate_mounts(attempt, attempt.roots.build(recipe.debian_packages))
        if fake_pi.is_asked_for(recipe):
            mounts += fake_pi.board_mounts(attempt.slot.workspace / "board")
        return mounts

    def _lacking(self, needs: tuple[str, ...]) -> Outcome:
        refused = {project_of(text): why for text, why in self._attempt.order.refused_requirements.items()}
        project = next((name for name in map(project_of, needs) if name in refused), None)
        diagnosis = diagnose_refusal(project, refused[project]) if project else None
        return Outcome(diagnosis=diagnosis, needs=needs, has_run=False)

    def _judge(self, trial: Trial, recipe: Recipe) -> Outcome:
        if trial.exceeded:
            may_run_serially = trial.exceeded is Exceeded.MEMORY and self._attempt.slot.cores > 1
            return Outcome(diagnosis=LIMITS[trial.exceeded], is_final=not may_run_serially)
        log = self._attempt.log.read(trial.log_start, trial.log_end)
        if not trial.wheels:
            findings = tuple(filter(self._is_credible, find(log)))
            return Outcome(diagnosis=explain(findings), findings=findings)
        try:
            return self._judge_wheels(trial, self._verify(trial, recipe), log)
        except LimitError as error:
            return Outcome(diagnosis=LIMITS[error.exceeded], is_final=True)
        except InvalidWheelError as error:
            diagnosis = diagnose_error(error)
            self._attempt.log.note(diagnosis.summary)
            # An extension that fails quietly can leave the wheel with nothing in it.
            return Outcome(diagnosis=diagnosis, findings=fallback_findings(log, ()))

    def _is_credible(self, finding: Finding) -> bool:
        """A build downloads nothing. And once pip discards the sdist, it misses the project itself."""
        is_itself = canonicalize_name(finding.subject or "") == canonicalize_name(self._attempt.order.project)
        is_discarded = is_itself and finding.rule.name == "unsatisfied-requirement"
        return finding.rule.reason is not Reason.DOWNLOAD_FAILED and not is_discarded

    def _verify(self, trial: Trial, recipe: Recipe) -> list[Verification]:
        attempt, started = self._attempt, time.monotonic()
        if len(trial.wheels) > MAX_WHEELS_PER_BUILD:
            raise InvalidWheelError(f"The build made more than {MAX_WHEELS_PER_BUILD} wheels")
        attempt.slot.farm.progress("verifying")
        packages = recipe.debian_packages
        try:
            return [verify(wheel, attempt, packages, trial.build_requirements) for wheel in trial.wheels]
        finally:
            attempt.timings["verify"] = attempt.timings.get("verify", 0) + time.monotonic() - started

    def _judge_wheels(self, trial: Trial, verified: list[Verification], log: str) -> Outcome:
        if failures := [one_line(line) for each in verified for line in each.failures]:
            self._attempt.log.note("\n".join(f"cannot load {line}" for line in failures[:10]))
            findings = find("\n".join(failures))
            diagnosis = Diagnosis(
                Reason.IMPORT_ERROR,
                one_line(f"The wheel does not load on a clean system: {failures[0]}"),
                findings[0].diagnosis.advice
                if findings
                else "Use another release, or report it to the project.",
                tuple(failures[:5]),
                findings[0].diagnosis.subject if findings else None,
            )
            return Outcome(diagnosis=diagnosis, findings=findings)
        wheels = tuple(
            BuiltWheel(path, each.runtime_packages, each.checked.requires_python, len(each.checked.binaries))
            for path, each in zip(trial.wheels, verified, strict=True)
        )
        findings = fallback_findings(log, [path for each in verified for path in each.checked.binaries])
        warnings = tuple(one_line(warning) for each in verified for warning in each.warnings)
        warnings = (*feature_warnings(log), *warnings)
        if findings:
            self._attempt.log.note("The build passed, but left out an extension that did not compile.")
            diagnosis = explain(findings)
            warnings = (f"An optional extension did not compile. {diagnosis.summary}", *warnings)
            return Outcome(wheels, diagnosis, findings, warnings=warnings)
        # Only where an int is as wide as a Py_ssize_t can the macro be defined behind the code's back.
        is_32_bit = self._attempt.order.target.machine.debian == "armhf"
        can_mend = is_32_bit and any(each.has_int_lengths for each in verified)
        return Outcome(wheels, INT_LENGTHS if can_mend else None, warnings=warnings)
