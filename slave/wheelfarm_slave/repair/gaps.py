"""Noticing a build that passed only by leaving something out: an extension, or an optional feature."""

import re
from collections.abc import Sequence

from wheelfarm_common.diagnosis.findings import Finding, find
from wheelfarm_common.model.states import Reason

_STARTED = re.compile(r"""building ['"]([\w./]+)['"] extension""")
_SIGNS_OF_FAILURE = (
    *("error", "cannot find -l", "undefined reference", "Error compiling"),
    *("could not be compiled", "could not be built", "alling back to"),
)
_COMPILER_RULES = ("missing-header", "missing-library", "cython-3")
_ABSENT_FEATURE = re.compile(
    r"^\S* +(?:\*\*\* )?([A-Z][A-Z0-9_]{1,30})(?: *: not found|(?: \([\w/ ]+\))? support not available)$",
    re.MULTILINE,
)
_MAX_FEATURES = 12


def fallback_findings(log: str, binaries: Sequence[str]) -> tuple[Finding, ...]:
    """What kept an extension out of a wheel with those ELF files. Empty when none is missing."""
    if not any(sign in log for sign in _SIGNS_OF_FAILURE):
        return ()
    built = {path.rpartition("/")[2].partition(".")[0] for path in binaries}
    started = {re.split(r"[./]", name)[-1] for name in _STARTED.findall(log)}
    if binaries and started <= built:
        return ()
    findings = find(log)
    has_failed = any(
        each.rule.reason is Reason.COMPILE_ERROR or each.rule.name in _COMPILER_RULES for each in findings
    )
    return findings if has_failed else ()


def feature_warnings(log: str) -> tuple[str, ...]:
    """From the table of optional libraries that some builds print."""
    names = list(dict.fromkeys(_ABSENT_FEATURE.findall(log)))[:_MAX_FEATURES]
    return (f"It was built without {', '.join(names)}. A recipe can add their packages.",) if names else ()
