"""The states of a job, and the reasons for which one fails."""

from enum import StrEnum


class State(StrEnum):
    QUEUED = "queued"
    WAITING = "waiting"
    BUILDING = "building"
    BUILT = "built"
    FAILED = "failed"
    SKIPPED = "skipped"
    UPSTREAM = "upstream"

    @property
    def is_final(self) -> bool:
        return self not in (State.QUEUED, State.WAITING, State.BUILDING)

    @property
    def is_installable(self) -> bool:
        return self in (State.BUILT, State.UPSTREAM)


class Reason(StrEnum):
    MISSING_SYSTEM_PACKAGE = "missing-system-package"
    LIBRARY_TOO_OLD = "library-too-old"
    MISSING_BUILD_REQUIREMENT = "missing-build-requirement"
    INCOMPATIBLE_BUILD_TOOL = "incompatible-build-tool"
    INCOMPLETE_SDIST = "incomplete-sdist"
    UNSUPPORTED_PYTHON = "unsupported-python"
    UNSUPPORTED_ARCHITECTURE = "unsupported-architecture"
    NEEDS_NETWORK = "needs-network"
    REFUSES_TO_BUILD = "refuses-to-build"
    METADATA_MISMATCH = "metadata-mismatch"
    COMPILE_ERROR = "compile-error"
    IMPORT_ERROR = "import-error"
    INVALID_WHEEL = "invalid-wheel"
    TIMEOUT = "timeout"
    NO_SDIST = "no-sdist"
    UNKNOWN = "unknown"
    DOWNLOAD_FAILED = "download-failed"
    OUT_OF_MEMORY = "out-of-memory"
    LOST = "lost"
    OUT_OF_DISK = "out-of-disk"
    MANAGED_ENVIRONMENT = "managed-environment"
    """Only `diagnose` gives this one: pip declined to install into the system's Python."""

    @property
    def is_retried(self) -> bool:
        """Whether the fault is the farm's or the network's, so that another attempt may pass."""
        return self in (Reason.DOWNLOAD_FAILED, Reason.OUT_OF_MEMORY, Reason.LOST)
