"""How a project's own tests fared against its wheel."""

from wheelfarm_common.model.frozen import frozen


@frozen
class Counts:
    passed: int = 0
    failed: int = 0
    """On the device alone. Only these count against the wheel."""
    failed_on_pc: int = 0
    skipped: int = 0
    """Also those that the time limit cut off, and failures that no PC could be asked about."""


@frozen
class SuiteResult:
    summary: str
    """What was run, or why nothing was."""
    counts: Counts | None = None
