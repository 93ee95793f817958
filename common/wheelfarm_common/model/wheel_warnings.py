"""Why a wheel that can be installed may still disappoint on a device."""

from enum import StrEnum

from wheelfarm_common.model.text import one_line


class WarningCode(StrEnum):
    """Users list these in their projects, so none is ever renamed. docs/reference/warnings.md has each."""

    IMPORT_FAILS = "import-fails"
    SCRIPT_FAILS = "script-fails"
    MISSING_MODULE = "missing-module"
    MISSING_LIBRARY = "missing-library"
    UNLOADABLE_BINARY = "unloadable-binary"
    FOREIGN_CODE = "foreign-code"
    SMALL_PAGES = "small-pages"
    NOT_PORTABLE = "not-portable"
    INT_LENGTHS = "int-lengths"
    NEEDS_NUMPY_1 = "needs-numpy-1"
    ABSENT_EXTENSION = "absent-extension"
    ABSENT_FEATURE = "absent-feature"
    ASSUMED_BOARD = "assumed-board"
    EMPTY_WHEEL = "empty-wheel"
    TESTS_FAIL = "tests-fail"
    NOT_CHECKED = "not-checked"
    YANKED = "yanked"
    WITHDRAWN = "withdrawn"
    DAMAGED = "damaged"


IMPLIED_REQUIREMENTS = {WarningCode.NEEDS_NUMPY_1: "numpy<2"}
"""What a wheel with that warning needs beyond its metadata, as simplejpeg 1.7.2 does."""


class WheelWarning(str):
    """A sentence for the device's owner, which also has a code for programs."""

    code: WarningCode

    def __new__(cls, code: WarningCode, sentence: str) -> "WheelWarning":
        warning = super().__new__(cls, sentence)
        warning.code = code
        return warning

    def __reduce__(self) -> tuple[object, ...]:
        return WheelWarning, (self.code, str(self))


def yanked_warning(reason: str | None) -> WheelWarning:
    why = one_line(reason or "", 200).rstrip(".") or "no reason was given"
    sentence = f"This release is yanked ({why}), so it installs only on an exact pin: move to another."
    return WheelWarning(WarningCode.YANKED, sentence)
