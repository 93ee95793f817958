"""How one try ended, and the diagnoses for what its log can't show: a limit, or an error outside pip."""

from dataclasses import field
from pathlib import Path

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.diagnosis.rulebook import Rule, rules
from wheelfarm_common.model.builds import BuildOrder, Diagnosis
from wheelfarm_common.model.errors import FarmError, InvalidWheelError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.inventory import Library
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_common.model.wheel_warnings import WheelWarning
from wheelfarm_common.wheels.checks import WrongMachineError, WrongReleaseError
from wheelfarm_slave.building import errors
from wheelfarm_slave.building.attempt import Inputs
from wheelfarm_slave.repair.changes import project_of
from wheelfarm_slave.repair.gaps import Gap
from wheelfarm_slave.repair.old_libraries import OldLibrary
from wheelfarm_slave.roots.apt import UnknownPackageError
from wheelfarm_slave.sandbox.limits import Exceeded


@frozen
class BuiltWheel:
    path: Path
    runtime_packages: tuple[str, ...] = ()
    requires_python: str | None = None
    binaries: int = 0
    libraries: tuple[Library, ...] = ()


@frozen
class Outcome:
    """Wheels with a diagnosis or a gap may be published, but could be better. Other wheels are a success."""

    wheels: tuple[BuiltWheel, ...] = ()
    diagnosis: Diagnosis | None = None
    findings: tuple[Finding, ...] = ()
    needs: tuple[str, ...] = ()
    """Build requirements with no wheel for the target."""
    warnings: tuple[WheelWarning, ...] = ()
    inputs: Inputs = field(default_factory=Inputs)
    has_run: bool = True
    """False when the recipe itself could not be met, so that nothing was built."""
    is_final: bool = False
    """No recipe can change it: a limit was reached, or the sdist is unusable."""
    seconds: float = 0
    """That pip ran for."""
    gaps: tuple[Gap, ...] = ()
    """What the wheels lack, although they load."""
    old_library: OldLibrary | None = None
    """What the failure or a gap comes from, if it is a Debian library that is too old."""

    @property
    def reason(self) -> Reason | None:
        return self.diagnosis.reason if self.diagnosis else None

    @property
    def is_success(self) -> bool:
        return self.has_passed and not self.gaps

    @property
    def has_passed(self) -> bool:
        """Whether nothing failed, although the wheels may have gaps."""
        return bool(self.wheels) and self.diagnosis is None

    @property
    def binaries(self) -> int:
        return sum(wheel.binaries for wheel in self.wheels)


def noticed(name: str, summary: str, reason: Reason = Reason.UNKNOWN) -> Finding:
    """A finding that comes from no log. Its name is its key in remedies.toml."""
    return Finding(Rule(name, reason, summary, "", (), ()), None, ())


_REASONS: dict[type[FarmError], Reason] = {
    errors.DownloadError: Reason.DOWNLOAD_FAILED,
    errors.CorruptArchiveError: Reason.INCOMPLETE_SDIST,
    errors.InvalidBuildSystemError: Reason.INCOMPATIBLE_BUILD_TOOL,
    errors.UrlRequirementError: Reason.MISSING_BUILD_REQUIREMENT,
    errors.UnsatisfiableError: Reason.MISSING_BUILD_REQUIREMENT,
    errors.NewerLibraryError: Reason.LIBRARY_TOO_OLD,
    UnknownPackageError: Reason.MISSING_SYSTEM_PACKAGE,
    WrongReleaseError: Reason.METADATA_MISMATCH,
    WrongMachineError: Reason.UNSUPPORTED_ARCHITECTURE,
    InvalidWheelError: Reason.INVALID_WHEEL,
}


def diagnose_limit(limit: Exceeded, disk_mb: int) -> Diagnosis:
    if limit is Exceeded.DISK:
        summary = f"The build passed its limit of {disk_mb} MiB of disk space."
        return Diagnosis(
            Reason.OUT_OF_DISK, summary, "Raise WHEELFARM_BUILD_DISK_MB if it really needs more."
        )
    if limit is Exceeded.PROCESSES:
        advice = "If it is only very parallel, lower its number of jobs through the environment in a recipe."
        return Diagnosis(Reason.UNKNOWN, "The build passed its limit of processes.", advice)
    # A log can show the other two, so the rules have words for them.
    reason = Reason.TIMEOUT if limit is Exceeded.TIME else Reason.OUT_OF_MEMORY
    return next(Diagnosis(reason, rule.summary, rule.advice) for rule in rules() if rule.reason is reason)


def diagnose_error(error: FarmError) -> Diagnosis:
    reason = next((reason for kind, reason in _REASONS.items() if isinstance(error, kind)), Reason.UNKNOWN)
    summary = one_line(without_credentials(error.cause)).rstrip(".") + "."
    advice = error.remedy or "Use another release, or report it to the project."
    return Diagnosis(reason, summary, one_line(without_credentials(advice)), (summary,))


def diagnose_refusal(needs: tuple[str, ...], order: BuildOrder) -> Diagnosis | None:
    """For build requirements that have no wheel. None while the farm may still build all of them."""
    refused = {project_of(text): why for text, why in order.refused_requirements.items()}
    project = next((name for name in map(project_of, needs) if name in refused), None)
    if project is None:
        return None
    why = refused[project]
    summary = one_line(f"The build requirement {project} has no wheel for the target, and got none: {why}")
    advice = f"See why with `wheelfarm show {project}`. Once it builds, requeue this release."
    return Diagnosis(Reason.MISSING_BUILD_REQUIREMENT, summary, advice, (summary,), project)
