"""A failure's reason in a visitor's terms. A diagnosis's own advice needs the operator's access."""

from wheelfarm_common.model.states import Reason

_TITLES = {
    Reason.MISSING_SYSTEM_PACKAGE: "A system package is missing",
    Reason.LIBRARY_TOO_OLD: "A system library is too old for it",
    Reason.MISSING_BUILD_REQUIREMENT: "A build requirement is missing",
    Reason.INCOMPATIBLE_BUILD_TOOL: "A build tool does not suit it",
    Reason.INCOMPLETE_SDIST: "Its source archive is incomplete",
    Reason.UNSUPPORTED_PYTHON: "It does not support this Python",
    Reason.UNSUPPORTED_ARCHITECTURE: "It does not support this processor",
    Reason.NEEDS_NETWORK: "Its build needs the network",
    Reason.REFUSES_TO_BUILD: "It refuses to be built",
    Reason.METADATA_MISMATCH: "It builds as another name or version",
    Reason.COMPILE_ERROR: "The compiler rejects it",
    Reason.IMPORT_ERROR: "The wheel does not import",
    Reason.INVALID_WHEEL: "The wheel is not valid",
    Reason.TIMEOUT: "The build took too long",
    Reason.NO_SDIST: "There is no source to build",
    Reason.UNKNOWN: "The cause is not known",
    Reason.DOWNLOAD_FAILED: "A download failed",
    Reason.OUT_OF_MEMORY: "The build ran out of memory",
    Reason.OUT_OF_DISK: "The build ran out of disk space",
    Reason.LOST: "The slave was lost",
}

_ASK = "or ask the farm's operator to look into this one."
_ANOTHER_RELEASE = f"Install another release, {_ASK}"
_NEWER_RELEASE = f"A newer release may build. Install one, {_ASK}"
_FARMS_TROUBLE = (
    "The trouble may be the farm's, and not the release's. Ask the farm's operator to build it again."
)
_TOO_LARGE = "It needs more than the farm gives one build. Ask the farm's operator to allow it more."
_PROJECTS_FAULT = "The fault is in this release. Install another one, or show this page to the project."

_BY_REASON = {
    Reason.MISSING_SYSTEM_PACKAGE: (
        "If you have the missing library or tool, install it on your device, and pip can build the release "
        "there. Otherwise ask the farm's operator to supply it."
    ),
    Reason.LIBRARY_TOO_OLD: "Install an older release, or use a newer system.",
    Reason.INCOMPATIBLE_BUILD_TOOL: _NEWER_RELEASE,
    Reason.COMPILE_ERROR: _NEWER_RELEASE,
    Reason.INCOMPLETE_SDIST: _PROJECTS_FAULT,
    Reason.METADATA_MISMATCH: _PROJECTS_FAULT,
    Reason.UNSUPPORTED_PYTHON: "Install a release that supports this system's Python, or use another system.",
    Reason.UNSUPPORTED_ARCHITECTURE: (
        "Install another release, or see whether another system, such as a 64-bit one, has a wheel."
    ),
    Reason.NEEDS_NETWORK: "The farm builds offline. pip may still build it on a device that is online.",
    Reason.REFUSES_TO_BUILD: "Read its message in the log, which often says what to install instead.",
    Reason.NO_SDIST: "Install another release, or ask the project to publish this one's source.",
    Reason.TIMEOUT: _TOO_LARGE,
    Reason.OUT_OF_MEMORY: _TOO_LARGE,
    Reason.OUT_OF_DISK: _TOO_LARGE,
    Reason.DOWNLOAD_FAILED: _FARMS_TROUBLE,
    Reason.LOST: _FARMS_TROUBLE,
}


def reason_title(reason: Reason) -> str:
    """A reason that has no title of its own is spelt out, so that a new one never breaks a page."""
    return _TITLES.get(reason, reason.replace("-", " ").capitalize())


def visitor_advice(reason: Reason) -> str:
    return _BY_REASON.get(reason, _ANOTHER_RELEASE)
