"""The queue's invariants, under any order of claims, results, losses and operators' commands."""

from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError

from tests.support.slaves import enrol, queue_job
from wheelfarm_common.model.builds import BuildReport, Diagnosis, WheelFile
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.queue.attempts import (
    Product,
    after_attempt,
    apply_event,
    end_all_as_built,
    end_attempt,
    hold_running,
)
from wheelfarm_master.queue.claims import Capacity, claim_jobs, running_attempts
from wheelfarm_master.queue.job_types import Priority, SkipCause
from wheelfarm_master.queue.jobs import fold_counts
from wheelfarm_master.queue.transitions import Failed, Lost, Returned, Stopped, Succeeded

CAPACITY = Capacity(("bookworm-x86_64",), 1000)
REPORT = BuildReport(State.BUILT, (WheelFile("a-1.0-py3-none-any.whl", "0" * 64, 1),))
EVENTS = (Succeeded(), Failed(Diagnosis(Reason.COMPILE_ERROR, "")), Lost("silent"), Returned())


class Queue(RuleBasedStateMachine):
    """The model is each project's newest job, each job's state, and the attempts that are running."""

    def __init__(self, farm):
        super().__init__()
        self.farm, self.newest, self.states, self.claims, self.running = farm, {}, {}, [], set()
        self.run(lambda db: db.execute(text("DELETE FROM attempts; DELETE FROM jobs")))

    def run(self, work):
        with self.farm.database.begin() as connection:
            return work(connection)

    @rule(name=st.sampled_from("abc"), priority=st.sampled_from(Priority))
    def request(self, name, priority):
        earlier, job = self.newest.get(name), queue_job(self.farm, name, priority=priority)
        assert (job == earlier) == (earlier is not None and not self.states[earlier].is_final)
        self.newest[name] = job
        self.states.setdefault(job, State.QUEUED)

    @rule(so_far=st.integers(0, 8), slaves=st.sampled_from([["pi"], ["pi", "pj"]]))
    def claim(self, so_far, slaves):
        claims = self.run(lambda db: claim_jobs(db, dict.fromkeys(slaves, "x"), CAPACITY, so_far))
        assert bool(claims) == (State.QUEUED in self.states.values())
        assert sorted(claim.slave for claim in claims) == slaves[: len(claims)]
        for claim in claims:
            assert self.states[claim.job.id] is State.QUEUED
            self.states[claim.job.id] = State.BUILDING
            self.claims.append(claim)
            self.running.add(claim.attempt)

    @precondition(lambda self: self.claims)
    @rule(age=st.integers(1, 3), event=st.sampled_from(EVENTS))
    def end_an_attempt_that_may_be_over(self, age, event):
        claim = self.claims[-min(age, len(self.claims))]
        verdict = after_attempt(claim.job.standing, event)
        assert self.run(lambda db: end_attempt(db, claim, verdict)) == (claim.attempt in self.running)
        if claim.attempt in self.running:
            self.running.remove(claim.attempt)
            self.states[claim.job.id] = verdict.state

    @precondition(lambda self: self.claims)
    @rule(count=st.integers(1, 3))
    def end_several_together(self, count):
        claims = self.claims[-count:]
        attempts = {claim.attempt for claim in claims}
        assert self.run(lambda db: hold_running(db, claims)).keys() == attempts & self.running
        if attempts <= self.running:
            self.run(lambda db: end_all_as_built(db, [Product(each, REPORT, 0) for each in claims]))
            self.running -= attempts
            self.states |= {claim.job.id: State.BUILT for claim in claims}

    @rule(name=st.sampled_from("abc"))
    def cancel(self, name):
        job = self.newest.get(name)
        if job and self.run(lambda db: apply_event(db, [job], Stopped(SkipCause.CANCELLED, "cancelled"))):
            assert not self.states[job].is_final
            self.states[job] = State.SKIPPED
            self.running -= {claim.attempt for claim in self.claims if claim.job.id == job}

    @rule()
    def fold(self):
        self.run(fold_counts)

    @invariant()
    def the_database_agrees_with_the_model(self):
        counted = "SELECT state, sum(jobs) FROM job_counts GROUP BY 1 HAVING sum(jobs) <> 0"
        with self.farm.database.connect() as connection:
            assert dict(connection.execute(text("SELECT id, state FROM jobs")).all()) == self.states
            assert running_attempts(connection) == self.running
            counts = dict(connection.execute(text(counted)).all())
        assert counts == Counter(self.states[job] for job in self.newest.values())


def test_the_queue_follows_its_model(farm):
    enrol(farm, "pi", "127.0.0.1:1")
    enrol(farm, "pj", "127.0.0.1:1")
    run_state_machine_as_test(lambda: Queue(farm), settings=settings(max_examples=25, stateful_step_count=30))


def test_two_claims_at_once_take_different_jobs_without_waiting(farm):
    enrol(farm, "pi", "127.0.0.1:1")
    queued = {queue_job(farm, "a"), queue_job(farm, "b")}
    with farm.database.begin() as first, farm.database.begin() as second:
        assert {claim_jobs(each, {"pi": "x"}, CAPACITY)[0].job.id for each in (first, second)} == queued


def test_slaves_that_claim_together_get_the_front_of_the_queue_in_order_up_to_the_backlogs_turn(farm):
    slaves = {f"pi-{number}": f"start {number}" for number in range(9)}
    for name in slaves:
        enrol(farm, name, "127.0.0.1:1")
    queued = [queue_job(farm, f"p{turn}", priority=Priority.FRESH, turn=turn) for turn in range(9, 0, -1)]
    with farm.database.begin() as connection:
        claim_jobs(connection, slaves, CAPACITY, claims_so_far=2)
        attempts = connection.execute(text("SELECT slave, instance, job_id FROM attempts ORDER BY slave"))
        assert attempts.all() == [(f"pi-{n}", f"start {n}", queued[-1 - n]) for n in range(5)]


@pytest.mark.parametrize(("outcome", "finished"), [("'running'", "NULL"), ("'built'", "now()")])
def test_the_database_itself_refuses_a_second_running_attempt_or_result(farm, outcome, finished):
    enrol(farm, "pi", "127.0.0.1:1")
    row = f"({queue_job(farm, 'a')}, 'pi', 'x', {outcome}, {finished})"
    insert = f"INSERT INTO attempts (job_id, slave, instance, outcome, finished_at) VALUES {row}, {row}"
    with pytest.raises(IntegrityError), farm.database.begin() as connection:
        connection.execute(text(insert))
