"""How one try ended, and the diagnoses for what its log can't show: a limit, or an error outside pip."""

from dataclasses import dataclass, replace
from pathlib import Path

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.diagnosis.rulebook import Lack, Rule
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.errors import FarmError, InvalidWheelError
from wheelfarm_common.model.inventory import Library
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_common.model.wheel_warnings import WheelWarning
from wheelfarm_common.wheels.checks import NewerProcessorError, WrongMachineError, WrongReleaseError
from wheelfarm_slave.building import errors
from wheelfarm_slave.repair.old_libraries import OldLibrary
from wheelfarm_slave.roots.apt import UnknownPackageError
from wheelfarm_slave.sandbox.limits import Exceeded
from wheelfarm_slave.sandbox.runner import CHANGES_MB


@dataclass(frozen=True)
class BuiltWheel:
    path: Path
    runtime_packages: tuple[str, ...] = ()
    requires_python: str | None = None
    binaries: int = 0
    newer_libraries: tuple[Library, ...] = ()
    """Those that the farm built for it, and put into it."""


@dataclass(frozen=True)
class Outcome:
    """Wheels with a diagnosis or a gap may be published, but could be better. Other wheels are a success."""

    wheels: tuple[BuiltWheel, ...] = ()
    diagnosis: Diagnosis | None = None
    findings: tuple[Finding, ...] = ()
    needs: tuple[str, ...] = ()
    """Build requirements with no wheel for the target."""
    warnings: tuple[WheelWarning, ...] = ()
    build_requirements: tuple[str, ...] = ()
    debian_packages: tuple[str, ...] = ()
    has_run: bool = True
    """False when the recipe itself could not be met, so that nothing was built."""
    is_final: bool = False
    """No recipe can change it: a limit was reached, or the sdist is unusable."""
    seconds: float = 0
    """That pip ran for."""
    gaps: tuple[Finding, ...] = ()
    """What the wheels lack, although they load."""
    used_native_tools: bool = False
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


def noticed(name: str, summary: str, subject: str | None = None, lack: Lack | None = None) -> Finding:
    """A finding that comes from no log. Its name is its key in remedies.toml."""
    return Finding(Rule(name, Reason.UNKNOWN, summary, "", (), (), lack=lack), subject, ())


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

LIMITS = {
    Exceeded.TIME: Diagnosis(
        Reason.TIMEOUT,
        "The build ran out of time.",
        "Raise WHEELFARM_BUILD_TIMEOUT, or set timeout in a recipe.",
    ),
    Exceeded.MEMORY: Diagnosis(
        Reason.OUT_OF_MEMORY,
        "The build ran out of memory.",
        "Build it on a slave with more memory, or set memory_mb in a recipe.",
    ),
    Exceeded.PROCESSES: Diagnosis(
        Reason.UNKNOWN,
        "The build passed its limit of processes.",
        "If it is only very parallel, lower its number of jobs through the environment in a recipe.",
    ),
    Exceeded.DISK: Diagnosis(
        Reason.OUT_OF_DISK,
        "The build passed its limit of disk space.",
        "Raise WHEELFARM_BUILD_DISK_MB if it really needs more.",
    ),
}

INT_LENGTHS = Diagnosis(
    Reason.UNSUPPORTED_PYTHON,
    "The extension loads, but passes lengths in a way that this Python refuses at each call.",
    "Use a newer release.",
)


def diagnose_disk_limit(limit_mb: int) -> Diagnosis:
    return replace(
        LIMITS[Exceeded.DISK], summary=f"The build passed its limit of {limit_mb} MiB of disk space."
    )


def diagnose_full_root(evidence: tuple[str, ...]) -> Diagnosis:
    """A full disk of the slave's is a MachineError, so what a log calls full is the sandbox's root."""
    return Diagnosis(
        Reason.OUT_OF_DISK,
        f"The build passed the sandbox's limit of {CHANGES_MB} MiB for files outside its own folders.",
        "Have it write to its source folder, $TMPDIR or /tmp, with a variable or a patch in a recipe.",
        evidence,
    )


def diagnose_error(error: FarmError) -> Diagnosis:
    reason = next((reason for kind, reason in _REASONS.items() if isinstance(error, kind)), Reason.UNKNOWN)
    summary = one_line(without_credentials(error.cause)).rstrip(".") + "."
    advice = error.remedy or "Use another release, or report it to the project."
    subject = "newer-processor" if isinstance(error, NewerProcessorError) else None
    return Diagnosis(reason, summary, one_line(without_credentials(advice)), (summary,), subject)


def diagnose_refusal(project: str, why: str) -> Diagnosis:
    summary = one_line(f"The build requirement {project} has no wheel for the target, and got none: {why}")
    advice = f"See why with `wheelfarm show {project}`. Once it builds, requeue this release."
    return Diagnosis(Reason.MISSING_BUILD_REQUIREMENT, summary, advice, (summary,), project)
