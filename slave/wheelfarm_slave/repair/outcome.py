"""How one try ended."""

from dataclasses import dataclass
from pathlib import Path

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.model.builds import Diagnosis


@dataclass(frozen=True)
class BuiltWheel:
    path: Path
    runtime_packages: tuple[str, ...] = ()
    requires_python: str | None = None
    binaries: int = 0


@dataclass(frozen=True)
class Outcome:
    """Wheels with no diagnosis are a success. Wheels with one may be published, but could be better."""

    wheels: tuple[BuiltWheel, ...] = ()
    diagnosis: Diagnosis | None = None
    findings: tuple[Finding, ...] = ()
    needs: tuple[str, ...] = ()
    """Build requirements with no wheel for the target."""
    warnings: tuple[str, ...] = ()
    build_requirements: tuple[str, ...] = ()
    debian_packages: tuple[str, ...] = ()
    has_run: bool = True
    """False when the recipe itself could not be met, so that nothing was built."""
    is_final: bool = False
    """No recipe can change it: a limit was reached, or the sdist is unusable."""
    seconds: float = 0

    @property
    def is_success(self) -> bool:
        return bool(self.wheels) and self.diagnosis is None

    @property
    def binaries(self) -> int:
        return sum(wheel.binaries for wheel in self.wheels)
