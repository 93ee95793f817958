"""What a job is, as the jobs table stores it."""

from enum import IntEnum, StrEnum


class Kind(StrEnum):
    BUILD = "build"
    EXAMINE = "examine"
    """Its wheel is one that the farm did not build. It becomes a build if that wheel is no good."""
    METADATA = "metadata"
    """It asks an own source's backend for the name and version."""
    TEST = "test"
    """It runs the project's own tests against another job's wheel."""


class Origin(StrEnum):
    """Where the job's source or wheel comes from."""

    UPSTREAM = "upstream"
    OWN = "own"
    IMPORT = "import"


class Audience(IntEnum):
    """Who gets the job's wheels. Each includes those before it."""

    COMMAND = 0
    """Only the command that asked. Nothing is published."""
    LOCKS = 1
    """Also the devices whose lock file pins them by hash."""
    EVERYONE = 2


class Priority(IntEnum):
    """The lowest goes first."""

    OPERATOR = 0
    REQUIREMENT = 1
    FRESH = 2
    """New releases, and projects in demand."""
    BACKLOG = 3


class SkipCause(StrEnum):
    """Why a job is `skipped`, and so what would bring it back."""

    RULE = "rule"
    """An operator's `skip`."""
    CANCELLED = "cancelled"
    UPSTREAM = "upstream"
    """Upstream has yanked, deleted or quarantined the release."""
    PRIVATE = "private"
    REMOVED = "removed"
    REPLACED = "replaced"
    """Its release was asked for again with other inputs."""
