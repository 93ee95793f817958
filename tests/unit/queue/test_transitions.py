"""A job's next state, and which earlier job answers a request."""

import itertools
from dataclasses import replace

import pytest

from wheelfarm_common.model.builds import Diagnosis, Sdist
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.queue.job_types import Audience, Kind, Origin, Priority, SkipCause
from wheelfarm_master.queue.jobs import NewJob
from wheelfarm_master.queue.requests import EarlierJob, answers, has_same_inputs
from wheelfarm_master.queue.transitions import (
    MAX_RETRIES,
    Failed,
    Lost,
    NeedsWheels,
    Restored,
    Returned,
    Standing,
    Stopped,
    Succeeded,
    WheelWillDo,
    transition,
)

BUILDING = Standing(State.BUILDING)
CANCELLED = Stopped(SkipCause.CANCELLED, "cancelled")


def failed(reason, **fields):
    return Failed(Diagnosis(reason, "It failed."), **fields)


@pytest.mark.parametrize(
    ("job", "event", "state"),
    [
        (BUILDING, Succeeded(), State.BUILT),
        (BUILDING, NeedsWheels(), State.WAITING),
        (BUILDING, CANCELLED, State.SKIPPED),
        (BUILDING, failed(Reason.COMPILE_ERROR), State.FAILED),
        (replace(BUILDING, has_fallback=True), failed(Reason.COMPILE_ERROR), State.UPSTREAM),
        (BUILDING, failed(Reason.OUT_OF_MEMORY, granted_mb=500, largest_mb=900), State.QUEUED),
        (BUILDING, failed(Reason.OUT_OF_MEMORY, granted_mb=900, largest_mb=900), State.FAILED),
        (replace(BUILDING, retries=MAX_RETRIES), Returned(), State.QUEUED),
        (Standing(State.WAITING), failed(Reason.DOWNLOAD_FAILED), State.WAITING),
        (Standing(State.BUILDING, Kind.EXAMINE), WheelWillDo(), State.UPSTREAM),
        (Standing(State.BUILDING, Kind.EXAMINE, Origin.IMPORT), WheelWillDo(), State.BUILT),
        (Standing(State.BUILDING, Kind.EXAMINE, Origin.IMPORT), CANCELLED, State.BUILT),
        (Standing(State.BUILDING, Kind.TEST), failed(Reason.COMPILE_ERROR), State.SKIPPED),
    ],
)
def test_the_next_state(job, event, state):
    assert transition(job, event).state is state


def test_no_result_of_an_attempt_changes_a_job_that_has_ended():
    events = Succeeded(), WheelWillDo(), failed(Reason.LOST), Lost("silent"), Returned(), NeedsWheels()
    final = [state for state in State if state.is_final]
    for state, kind, origin, event in itertools.product(final, Kind, Origin, events):
        assert transition(Standing(state, kind, origin), event) is None


@pytest.mark.parametrize("reason", Reason)
def test_every_failure_ends_the_job_within_the_retries(reason):
    event = failed(reason, granted_mb=1, largest_mb=10**6)
    for kind, priority in itertools.product(Kind, Priority):
        assert transition(
            Standing(State.BUILDING, kind, Origin.UPSTREAM, priority, MAX_RETRIES), event
        ).state.is_final


def test_a_skip_is_undone_only_for_its_own_cause():
    job = Standing(State.SKIPPED, skip_cause=SkipCause.CANCELLED)
    assert transition(job, Restored(SkipCause.UPSTREAM, State.QUEUED)) is None
    assert transition(job, Restored(SkipCause.CANCELLED, State.QUEUED)).state is State.QUEUED


def test_an_examination_that_could_not_be_made_keeps_the_wheel_and_says_so():
    change = transition(Standing(State.BUILDING, Kind.EXAMINE, retries=MAX_RETRIES), Lost("silent"))
    assert change.state is State.UPSTREAM and "silent" in change.unexamined_because


SOURCE = Sdist("a-1.0.tar.gz", "https://index.example/a", {"sha256": "1" * 64})
REQUEST = NewJob(1, 1, "bookworm-armv7l", Priority.OPERATOR, source=SOURCE)
EARLIER = EarlierJob(1, State.BUILT, Kind.BUILD, Origin.UPSTREAM, Audience.EVERYONE, SOURCE, "")


@pytest.mark.parametrize(
    ("difference", "is_same"),
    [
        ({"source": replace(SOURCE, url="https://mirror.example/a")}, True),
        ({"source": replace(SOURCE, hashes={"sha256": "2" * 64})}, False),
        ({"recipe_digest": "another"}, False),
        ({"origin": Origin.OWN}, False),
        ({"kind": Kind.EXAMINE}, False),
    ],
)
def test_a_jobs_inputs_are_its_sources_digest_and_its_recipe(difference, is_same):
    assert has_same_inputs(replace(EARLIER, **difference), REQUEST) is is_same


@pytest.mark.parametrize(
    ("difference", "is_enough"),
    [
        ({"state": State.FAILED}, True),
        ({"state": State.SKIPPED}, False),
        ({"has_lost_wheels": True}, False),
        ({"audience": Audience.COMMAND}, True),
        ({"audience": Audience.COMMAND, "state": State.BUILDING}, False),
    ],
)
def test_whether_a_job_with_the_same_inputs_spares_a_new_one(difference, is_enough):
    assert answers(replace(EARLIER, **difference), REQUEST) is is_enough
