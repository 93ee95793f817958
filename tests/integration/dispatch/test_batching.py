"""Many attempts that end at once share a round, and one's trouble is never another's."""

import pytest
from sqlalchemy import text

from tests.support.commands import wait_for, wheelfarm
from tests.support.slaves import enrol, queue_job, result_of, wheel_file
from tests.support.wheels import make_wheel
from wheelfarm_common.model.builds import BuildReport
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.protocol import messages
from wheelfarm_master.dispatch.assignments import Assigner, FreeSlot
from wheelfarm_master.dispatch.batching import LIGHT_BYTES, EndedElsewhereError, light_steps, take_batch
from wheelfarm_master.dispatch.intake import Intake
from wheelfarm_master.queue.attempts import apply_event
from wheelfarm_master.queue.claims import Capacity
from wheelfarm_master.queue.job_types import SkipCause
from wheelfarm_master.queue.transitions import Stopped

NAMES = [f"project{number}" for number in range(30)]


def whole_delivery(folder, attempt, project, **options):
    path, log = make_wheel(folder, project, **options), f"the log of {project}\n".encode()
    wheel = wheel_file(path)
    return [
        messages.LogChunk(attempt, 0, log),
        messages.Offer(attempt, wheel.sha256, wheel.size),
        messages.WheelChunk(attempt, wheel.sha256, 0, path.read_bytes()),
        messages.Finish(attempt, BuildReport(State.BUILT, (wheel,)), len(log)),
    ]


@pytest.fixture
def deliveries(farm, tmp_path):
    """Three running attempts, each with all that its slave sends."""
    for name in NAMES[:3]:
        enrol(farm, name, "127.0.0.1:1")
        queue_job(farm, name)
    capacity = Capacity((farm.settings.default_target,), 1000)
    claims = [
        each.claim
        for each in Assigner(farm.database, farm.settings).fill(
            [FreeSlot(name, "x", capacity) for name in NAMES[:3]]
        )
    ]
    return {
        Intake(farm, each, 0): whole_delivery(tmp_path, each.attempt, each.job.project) for each in claims
    }


def as_round(deliveries):
    return [(intake, step) for intake, steps in deliveries.items() for step in steps]


def test_a_round_answers_every_step_and_commits_once(farm, deliveries, environment):
    answers = take_batch(farm, as_round(deliveries))
    kinds = [messages.LogStored, messages.WheelStored, messages.WheelStored, messages.Accepted]
    assert [(type(each), each.attempt) for each in answers] == [
        (kind, intake.claim.attempt) for intake in deliveries for kind in kinds
    ]
    with farm.database.connect() as connection:
        commits = connection.execute(text("SELECT count(*), count(DISTINCT CAST(xmin AS text)) FROM wheels"))
        assert commits.one() == (3, 1)
    wheelfarm(environment, "check")


def test_a_round_with_a_cancelled_job_counts_for_nothing_and_can_be_taken_again(farm, deliveries):
    jobs = [intake.claim.job.id for intake in deliveries]
    with farm.database.begin() as connection:
        apply_event(connection, [jobs[1]], Stopped(SkipCause.CANCELLED, "cancelled"))
    with pytest.raises(EndedElsewhereError):
        take_batch(farm, as_round(deliveries))
    assert [result_of(farm, job).state for job in jobs] == [State.BUILDING, State.SKIPPED, State.BUILDING]
    for intake, steps in deliveries.items():
        for step in steps:
            intake.take(step)
        assert farm.logs.path(intake.claim.attempt).read_bytes() == steps[0].data
    assert [result_of(farm, job).state for job in jobs] == [State.BUILT, State.SKIPPED, State.BUILT]


def test_no_log_counts_as_stored_when_another_in_its_round_cannot_be_written(farm, deliveries):
    farm.logs.path(list(deliveries)[-1].claim.attempt).mkdir(parents=True)
    with pytest.raises(IsADirectoryError):
        take_batch(farm, as_round(deliveries))
    assert [intake.log.received for intake in deliveries] == [0, 0, 0]


def test_a_round_takes_no_large_wheel_no_other_result_and_nothing_after_a_result(deliveries):
    intake, (log, offer, chunk, finish) = next(iter(deliveries.items()))
    large = messages.Offer(offer.attempt, "0" * 64, LIGHT_BYTES)
    waiting = messages.Finish(offer.attempt, BuildReport(State.WAITING, needs=("x",)), 0)
    assert light_steps(intake, [log, offer, chunk, finish, log]) == 4
    assert light_steps(intake, [log, offer, large, chunk]) == 2
    assert light_steps(intake, [log, waiting]) == 1


def test_a_bad_wheel_and_a_locked_job_hold_up_no_other_result(farm, connect, tmp_path, environment):
    jobs = {name: queue_job(farm, name) for name in NAMES}
    slave = connect(slots=len(NAMES))
    attempts = {assign.order.project: assign.attempt for assign in (slave.take() for _ in NAMES)}
    bad, locked = NAMES[3], NAMES[-2]
    steps = [
        step
        for name in NAMES
        for step in whole_delivery(tmp_path, attempts[name], name, tampered={"x": ""} if name == bad else {})
    ]
    with farm.database.begin() as connection:
        connection.execute(text("SELECT FROM jobs WHERE id = :id FOR UPDATE"), {"id": jobs[locked]})
        for step in steps:
            slave.send(step)
        accepted = {slave.expect(messages.Accepted).attempt for _ in NAMES[1:]}
        assert accepted == set(attempts.values()) - {attempts[locked]}
    assert slave.expect(messages.Accepted).attempt == attempts[locked]
    reasons = {name: result_of(farm, job).reason for name, job in jobs.items()}
    assert reasons == dict.fromkeys(NAMES) | {bad: Reason.INVALID_WHEEL}
    wait_for(lambda: not any(farm.files.spool.iterdir()))
    wheelfarm(environment, "check")
