"""Taking the small steps of many attempts together, with shared disk flushes and one commit.

If anything in a batch fails, the batch is rolled back and each attempt takes its steps separately, so that
one attempt's error never affects another.
"""

from collections.abc import Sequence

from wheelfarm_common.model.states import State
from wheelfarm_common.protocol import messages
from wheelfarm_master.db.locks import limit_lock_waits
from wheelfarm_master.dispatch.intake import Bytes, Intake, Step
from wheelfarm_master.dispatch.spool import flushing
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.job_wheels import record_builds

LIGHT_BYTES = messages.CHUNK_BYTES
"""Checking larger wheels than this would keep the others in a batch waiting."""

# A batch locks many projects and jobs, and one that is busy must not hold up the others.
_LOCK_WAIT_MS = 100


class EndedElsewhereError(Exception):
    """An attempt in the batch was no longer running."""


def light_steps(intake: Intake, steps: Sequence[Step]) -> int:
    """How many of the attempt's next steps can be part of a batch."""
    offered = intake.offered_bytes
    for number, step in enumerate(steps):
        offered += step.size if isinstance(step, messages.Offer) else 0
        if offered > LIGHT_BYTES:
            return number
        if not isinstance(step, Bytes):
            is_built = isinstance(step, messages.Finish) and step.report.state is State.BUILT
            return number + (is_built and not intake.fallback and not intake.claim.job.examine)
    return len(steps)


def take_batch(farm: Farm, steps: Sequence[tuple[Intake, Step]]) -> list[messages.MasterMessage]:
    """The answer to each step."""
    with flushing(intake.log for intake, _ in steps):
        answers = [
            intake.spool(step) if isinstance(step, Bytes) else messages.Accepted(intake.claim.attempt)
            for intake, step in steps
        ]
    if results := {intake: step for intake, step in steps if isinstance(step, messages.Finish)}:
        finished = [intake.examine(finish) for intake, finish in results.items()]
        with farm.database.begin() as connection:
            limit_lock_waits(connection, _LOCK_WAIT_MS)
            if not record_builds(connection, farm.files, farm.settings, finished):
                raise EndedElsewhereError
        for intake in results:
            intake.note_success()
            intake.close()
    return answers
