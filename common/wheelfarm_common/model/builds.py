"""What a slave is asked to build, and what it reports back."""

import re
from dataclasses import field

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.inventory import Inventory
from wheelfarm_common.model.recipes import Recipe, check_debian_packages, parse_index_requirement
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.suites import SuiteResult
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning

MAX_WHEEL_BYTES = 8 * 2**30
MAX_WHEELS_PER_BUILD = 4
_WHEEL_FILENAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._!+-]{0,235}\.whl")


def check_sha256(text: str) -> None:
    if not re.fullmatch(r"[0-9a-f]{64}", text):
        raise ValueError("a sha256 is 64 lower-case hexadecimal digits")


@frozen
class Snapshot:
    """An operator's own source, as an archive in the farm's store."""

    filename: str
    """Where it was taken from, in words or as a URL without a login."""
    sha256: str
    size: int
    fingerprint: str
    """A hash of the project's files alone, which a new commit or tag does not change."""
    subdirectory: str = ""
    """The project's folder, below the archive's top."""
    has_history: bool = False
    """Whether it has a .git folder, from which the build may take its version."""
    served: tuple[str, ...] = ()
    """The dependencies that the farm builds from their own sources. The wheel names them without a URL."""

    def __post_init__(self) -> None:
        check_sha256(self.sha256)

    def as_sdist(self) -> "Sdist":
        return Sdist(self.filename, "", {"sha256": self.sha256}, self)


@frozen
class Sdist:
    filename: str
    url: str
    hashes: dict[str, str] = field(default_factory=dict)
    """Hexadecimal digests by hashlib's name. Empty when upstream gives none."""
    snapshot: Snapshot | None = None
    """Where there is no URL, the file that the master has."""


@frozen
class Limits:
    timeout: int = 10800
    """Seconds for the whole build, repairs included."""
    log_bytes: int = 64 * 2**20
    disk_mb: int = 20480
    processes: int = 1024
    test_seconds: int = 600
    """For one run of a project's own tests."""


@frozen
class WheelFile:
    """A wheel that a slave has built, or that the farm has published."""

    filename: str
    sha256: str
    size: int
    runtime_packages: tuple[str, ...] = ()
    requires_python: str | None = None
    yanked: bool = False

    def __post_init__(self) -> None:
        check_sha256(self.sha256)
        check_debian_packages(self.runtime_packages)
        if not _WHEEL_FILENAME.fullmatch(self.filename):
            raise ValueError(f"{self.filename[:250]!r} is not a wheel's filename")
        if self.size > MAX_WHEEL_BYTES:
            raise ValueError(f"a wheel may have at most {MAX_WHEEL_BYTES} bytes")


@frozen
class GivenWheel:
    """A wheel that the farm did not build: upstream's, or an imported one."""

    filename: str
    url: str = ""
    hashes: dict[str, str] = field(default_factory=dict)
    imported: WheelFile | None = None
    """Where there is no URL, the farm's own file."""


@frozen
class BuildOrder:
    """What every task has: the source, the target, and how it may be built."""

    project: str
    version: str
    target: Target
    sdist: Sdist
    upstream: str
    """The simple index that build requirements come from. It may hold credentials: never log it."""
    released: int | None = None
    """When the sdist was uploaded, in Unix time."""
    recipe: Recipe = field(default_factory=Recipe)
    """The operator's recipe, which always applies."""
    learned: Recipe = field(default_factory=Recipe)
    """What repaired this project's last build. It is tried first, and may have gone stale."""
    limits: Limits = field(default_factory=Limits)
    refused_requirements: dict[str, str] = field(default_factory=dict)
    """Build requirements that this job waited for in vain, each with the reason."""
    own_wheels: dict[str, tuple[WheelFile, ...]] = field(default_factory=dict)
    """By name, the wheels so far of the same command's other own sources. No others of these names count."""
    pc_wheel: Sdist | None = None
    """Upstream's compiled wheel of this release for a Linux PC, to compare with."""
    period_tools_allowed: bool = True
    """False when a recipe says `period_tools = false`, so that no repair may turn them on."""
    updated_to: int = 0
    """The roots should have the updates that the archives had at this Unix time."""


@frozen
class Diagnosis:
    reason: Reason
    summary: str
    """What went wrong, in one sentence."""
    advice: str = ""
    evidence: tuple[str, ...] = ()
    """The log's lines that show it."""
    subject: str | None = None
    """The header, module or tool at fault, by which failures are grouped."""


@frozen
class SourceMetadata:
    """As a project states it, and so not yet checked."""

    name: str
    version: str
    requirements: tuple[str, ...] = ()


@frozen
class BuildReport:
    """The end of an attempt: `built` with wheels, `failed` with a diagnosis, or `waiting` with needs.

    It is `upstream` when the wheel that was to be examined will do. A metadata task is `built` with
    metadata in place of wheels.
    """

    state: State
    wheels: tuple[WheelFile, ...] = ()
    """As pip made them. The master adds build tags and the ARMv6 copy."""
    diagnosis: Diagnosis | None = None
    needs: tuple[str, ...] = ()
    """Build requirements that have no wheel for the target, for the farm to build first."""
    learned: Recipe = field(default_factory=Recipe)
    """What the build needed beyond the operator's recipe."""
    repairs: tuple[str, ...] = ()
    """Each repair that was tried, as a sentence."""
    warnings: tuple[str, ...] = ()
    warning_codes: tuple[WarningCode, ...] = ()
    """One for each warning, in the same order. It fills itself from warnings of the type WheelWarning."""
    build_requirements: tuple[str, ...] = ()
    """Exactly what the last try ran with, as name==version."""
    debian_packages: tuple[str, ...] = ()
    """The layers of the last try, as name=version."""
    timings: dict[str, float] = field(default_factory=dict)
    """Seconds by stage."""
    runtime_packages: tuple[str, ...] = ()
    """What the examined wheel needs on a device."""
    inventory: Inventory | None = None
    """What went into the wheels."""
    metadata: SourceMetadata | None = None
    tests: SuiteResult | None = None

    def __post_init__(self) -> None:
        made = self.wheels or self.metadata
        content = {State.BUILT: made, State.FAILED: self.diagnosis, State.WAITING: self.needs}
        check_debian_packages(self.runtime_packages)
        if self.state is not State.UPSTREAM and not content.get(self.state):
            raise ValueError("a report is built with wheels, failed with a diagnosis or waiting with needs")
        if len(self.wheels) > MAX_WHEELS_PER_BUILD:
            raise ValueError(f"a build makes at most {MAX_WHEELS_PER_BUILD} wheels")
        for need in self.needs:
            parse_index_requirement(need)
        self._pair_warnings()

    def _pair_warnings(self) -> None:
        """Code gives warnings that have their codes. JSON gives the two apart."""
        warnings = [each for each in self.warnings if isinstance(each, WheelWarning)]
        if len(warnings) < len(self.warnings):
            if len(self.warning_codes) != len(self.warnings):
                raise ValueError("each warning has one code")
            warnings = list(map(WheelWarning, self.warning_codes, self.warnings))
        object.__setattr__(self, "warnings", tuple(warnings))
        object.__setattr__(self, "warning_codes", tuple(each.code for each in warnings))


MAX_SLOTS = 256
MAX_MEMORY_MB = 2**30
