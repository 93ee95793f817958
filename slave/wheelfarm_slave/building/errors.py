"""What can stop a try before pip runs. None of it is this machine's fault."""

from collections.abc import Sequence

from wheelfarm_common.model.errors import FarmError


class BuildError(FarmError):
    """An sdist or its build requirements can't be had or can't be used."""


class DownloadError(BuildError):
    """A page or file that did not arrive, or not with the promised hash. Another attempt may pass."""


class CorruptArchiveError(BuildError):
    """An archive that can't be read, or that unpacks to more than the limits allow."""


class InvalidBuildSystemError(BuildError):
    """A pyproject.toml or a build requirement that no installer would accept."""


class UrlRequirementError(BuildError):
    def __init__(self, requirement: str) -> None:
        super().__init__(
            f"The build requirement {requirement} names a URL, and the farm uses only its index",
            "Ask the project to depend on a published release.",
        )
        self.requirement = requirement


class UnsatisfiableError(BuildError):
    def __init__(self, requirement: str, why: str) -> None:
        super().__init__(
            f"The build requirement {requirement} cannot be met: {why}",
            "Check that upstream has such a release, and that no recipe's constraint rules it out.",
        )
        self.requirement = requirement


class NoWheelError(BuildError):
    """Build requirements that upstream has only as sdists, or as wheels for other systems."""

    def __init__(self, requirements: Sequence[str]) -> None:
        super().__init__(
            f"There is no wheel for this target of the build requirement {', '.join(requirements)}",
            "Build that first.",
        )
        self.requirements = tuple(requirements)


class NewerLibraryError(BuildError):
    def __init__(self, package: str, suite: str, why: str) -> None:
        super().__init__(
            f"{suite}'s {package.removesuffix('-dev')} can't be built for this target: {why}",
            f"Use a target of {suite}, or a release that needs no newer library.",
        )
