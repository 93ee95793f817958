"""Short lists of jobs from across the farm: those running, those next, and those just ended."""

import functools
from collections.abc import Collection
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import (
    Boolean,
    Connection,
    Integer,
    Select,
    Text,
    bindparam,
    func,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.db.tables import attempts, jobs, projects, releases
from wheelfarm_master.queue.job_types import Audience, Priority
from wheelfarm_master.queue.results import last_build_seconds
from wheelfarm_master.reports.activity import HAS_RESULT


@frozen
class JobLine:
    id: int
    name: str
    version: str
    target: str
    state: State
    reason: Reason | None
    summary: str | None
    """Of its diagnosis."""
    priority: int
    created_at: datetime
    finished_at: datetime | None
    slave: str | None
    stage: str | None
    started_at: datetime | None
    """Of its newest attempt, like `slave` and `stage`."""
    last_build_seconds: float | None = None

    @property
    def spec(self) -> str:
        return f"{self.name}=={self.version}"


def _described(
    chosen: Select[*tuple[Any, ...]], *order: str, descending: bool = False
) -> Select[*tuple[Any, ...]]:
    """A few rows of `jobs`, with the fields of a JobLine. `order` names columns of a job or its attempt."""
    job = chosen.subquery("job")
    attempt = (
        select(attempts.c.slave, attempts.c.stage, attempts.c.started_at)
        .where(attempts.c.job_id == job.c.id)
        .order_by(attempts.c.started_at.desc())
        .limit(1)
        .lateral("attempt")
    )
    keys = [job.c[name] if name in job.c else attempt.c[name] for name in order]
    return (
        select(
            *job.c["id", "target", "state", "reason", "priority", "created_at", "finished_at"],
            job.c.diagnosis["summary"].astext.label("summary"),
            func.coalesce(projects.c.name, job.c.own_name).label("name"),
            func.coalesce(releases.c.version, job.c.own_version, "").label("version"),
            attempt,
            last_build_seconds(job),
        )
        .outerjoin_from(job, projects, projects.c.id == job.c.project_id)
        .outerjoin(releases, releases.c.id == job.c.release_id)
        .outerjoin(attempt, true())
        .order_by(*(key.desc() if descending else key for key in keys))
    )


def _lines(connection: Connection, query: Select[*tuple[Any, ...]], **values: object) -> list[JobLine]:
    return [
        JobLine(**{**row, "state": State(row["state"]), "reason": row["reason"] and Reason(row["reason"])})
        for row in connection.execute(query, values).mappings()
    ]


_LIMIT = bindparam("limit", type_=Integer)
_CLAIM_ORDER = ("priority", "turn", "id")
_SEARCHED_BUILDS = 2000


def _first_queued() -> Select[*tuple[Any, ...]]:
    """The index `jobs_claim` orders each target's jobs apart, so the first of each are merged."""
    targets = bindparam("targets", type_=ARRAY(Text))
    wanted = func.unnest(targets).table_valued("target").render_derived("wanted")
    first = (
        select(jobs)
        .filter_by(state="queued", target=wanted.c.target)
        .order_by(*jobs.c[_CLAIM_ORDER])
        .limit(_LIMIT)
        .lateral()
    )
    return select(first).join_from(wanted, first, true()).order_by(*first.c[_CLAIM_ORDER]).limit(_LIMIT)


def _last_ended() -> Select[*tuple[Any, ...]]:
    recent = (
        select(attempts.c.job_id, attempts.c.outcome)
        .where(HAS_RESULT)
        .order_by(attempts.c.finished_at.desc())
        .limit(_SEARCHED_BUILDS)
        .subquery()
    )
    is_wanted = (recent.c.outcome == "failed") | ~bindparam("only_failed", type_=Boolean)
    ended = select(recent.c.job_id).where(is_wanted).limit(_LIMIT).subquery()
    lasting = select(jobs).where(jobs.c.audience != Audience.COMMAND.value)
    return lasting.join_from(ended, jobs, jobs.c.id == ended.c.job_id)


@functools.cache
def _query(kind: Literal["running", "waiting", "next", "recent"]) -> Select[*tuple[Any, ...]]:
    """Putting one together takes longer than running it, so that is done once, and only if it is needed."""
    match kind:
        case "running":
            return _described(select(jobs).filter_by(state="building"), "started_at")
        case "waiting":
            return _described(select(jobs).filter_by(state="waiting").limit(_LIMIT), "id")
        case "next":
            return _described(_first_queued(), *_CLAIM_ORDER)
        case "recent":
            return _described(_last_ended(), "finished_at", descending=True)


def running_jobs(connection: Connection) -> list[JobLine]:
    return _lines(connection, _query("running"))


def waiting_jobs(connection: Connection, limit: int) -> list[JobLine]:
    return _lines(connection, _query("waiting"), limit=limit)


def next_jobs(connection: Connection, targets: Collection[str], limit: int) -> list[JobLine]:
    return _lines(connection, _query("next"), targets=list(targets), limit=limit)


def recent_builds(connection: Connection, limit: int, *, only_failed: bool = False) -> list[JobLine]:
    """Newest first, without trials. Failures are sought among the last 2,000 builds."""
    return _lines(connection, _query("recent"), limit=limit, only_failed=only_failed)


def count_urgent_jobs(connection: Connection, targets: Collection[str], limit: int) -> int:
    """The queued jobs that come before the backlog, counted no further than `limit`."""
    urgent = select(jobs.c.id).where(
        jobs.c.state == "queued", jobs.c.target.in_(list(targets)), jobs.c.priority < Priority.BACKLOG.value
    )
    return connection.execute(select(func.count()).select_from(urgent.limit(limit).subquery())).scalar_one()
