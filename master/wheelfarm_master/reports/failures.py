"""Failures by reason and by cause, with those that most people are waiting for first."""

import functools
import shlex
from collections import Counter, defaultdict
from typing import Any

from sqlalchemy import (
    Connection,
    Select,
    func,
    select,
    true,
    union_all,
)
from sqlalchemy.dialects.postgresql import distinct_on

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import Reason
from wheelfarm_master.db.tables import demand, jobs, projects, releases
from wheelfarm_master.reports.activity import RECENT_DEMAND

_CAUSES_PER_REASON = 5
_EXAMPLES_PER_CAUSE = 6


@functools.cache
def _sample() -> Select[*tuple[Any, ...]]:
    """A farm may have millions of failures, so causes are drawn from the wanted ones and the recent ones."""
    wanted = (
        select(demand.c.project_id)
        .where(RECENT_DEMAND > 0)
        .order_by(RECENT_DEMAND.desc())
        .limit(300)
        .subquery()
    )
    # OFFSET 0 makes Postgres look each project up in the index, where it might have scanned all jobs.
    failed = (
        select(jobs)
        .where(jobs.c.project_id == wanted.c.project_id, jobs.c.state == "failed")
        .offset(0)
        .lateral()
    )
    recent = (
        select(jobs)
        .where(jobs.c.state.in_(["built", "failed"]))
        .order_by(jobs.c.finished_at.desc())
        .limit(3000)
    )
    both = union_all(select(failed).join_from(wanted, failed, true()), recent).subquery()
    cause_and_project = (both.c.reason, both.c.diagnosis["subject"].astext, both.c.project_id)
    chosen = (
        select(both)
        .ext(distinct_on(*cause_and_project))
        .where(both.c.state == "failed", both.c.newest)
        .order_by(*cause_and_project, both.c.id.desc())
        .subquery()
    )
    requests = func.coalesce(RECENT_DEMAND, 0).label("requests")
    return (
        select(
            chosen.c.id,
            select(projects.c.name).where(projects.c.id == chosen.c.project_id).scalar_subquery(),
            select(releases.c.version).where(releases.c.id == chosen.c.release_id).scalar_subquery(),
            chosen.c.target,
            chosen.c.reason,
            *(chosen.c.diagnosis[key].astext.label(key) for key in ("subject", "summary", "advice")),
            requests,
        )
        .outerjoin_from(chosen, demand, demand.c.project_id == chosen.c.project_id)
        .order_by(requests.desc(), chosen.c.id.desc())
    )


@frozen
class Failure:
    job_id: int
    name: str
    version: str
    target: str
    reason: str
    subject: str | None
    summary: str | None
    advice: str | None
    demand: int

    @property
    def cause(self) -> str:
        """What its companions have in common. Without a known subject, only the same words show that."""
        if self.subject and self.reason != Reason.UNKNOWN:
            return self.subject
        return self.summary or ""


@frozen
class Cause:
    """Projects that fail over the same header, module or tool."""

    failures: list[Failure]
    """One for each project, the most wanted first."""

    @property
    def demand(self) -> int:
        return sum(failure.demand for failure in self.failures)

    @property
    def examples(self) -> list[Failure]:
        return self.failures[:_EXAMPLES_PER_CAUSE]

    @property
    def command(self) -> str:
        specs = [f"{failure.name}=={failure.version}" for failure in self.examples]
        targets = sorted({failure.target for failure in self.examples})
        return shlex.join(["wheelfarm", "requeue", *specs, *(f"--target={target}" for target in targets)])


@frozen
class FailureGroup:
    reason: Reason
    jobs: int
    demand: int
    causes: list[Cause]

    @property
    def command(self) -> str:
        return f"wheelfarm requeue --failed --reason {self.reason}"


def failure_groups(connection: Connection, counts: Counter[Reason]) -> list[FailureGroup]:
    by_reason: dict[str, dict[str, list[Failure]]] = defaultdict(lambda: defaultdict(list))
    for row in connection.execute(_sample()):
        failure = Failure(*row)
        by_reason[failure.reason][failure.cause].append(failure)
    groups = []
    for reason, count in counts.items():
        causes = [Cause(failures) for failures in by_reason[reason].values()]
        causes.sort(key=lambda cause: (cause.demand, len(cause.failures)), reverse=True)
        wanted = {failure.name: failure.demand for cause in causes for failure in cause.failures}
        groups.append(FailureGroup(reason, count, sum(wanted.values()), causes[:_CAUSES_PER_REASON]))
    return sorted(groups, key=lambda group: (-group.demand, -group.jobs, group.reason))
