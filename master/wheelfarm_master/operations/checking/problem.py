"""What a check finds."""

from collections.abc import Callable
from enum import StrEnum

from wheelfarm_common.model.frozen import frozen


class Kind(StrEnum):
    MISSING_WHEEL = "missing-wheel"
    DAMAGED_WHEEL = "damaged-wheel"
    MISSING_SOURCE = "missing-source"
    DAMAGED_SOURCE = "damaged-source"
    MISSING_LOG = "missing-log"
    DAMAGED_LOG = "damaged-log"
    LOGS_AHEAD = "logs-ahead"
    JOB_WITHOUT_ATTEMPT = "job-without-attempt"
    ATTEMPT_WITHOUT_JOB = "attempt-without-job"
    JOB_WITHOUT_WHEEL = "job-without-wheel"
    WRONG_COUNTS = "wrong-counts"
    EXPORT_DIFFERS = "export-differs"


@frozen
class Problem:
    kind: Kind
    description: str
    remedy: str
    """What `mend` does, or what the operator can do when there is none."""
    mend: Callable[[], object] | None = None
    remaining: str | None = None
    """What is left to do after `mend`, when that only starts the repair."""
