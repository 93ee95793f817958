"""Failures by reason and by cause, with those that most people are waiting for first."""

import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass

from sqlalchemy import Connection, text

from wheelfarm_common.model.states import Reason

_CAUSES_PER_REASON = 5
_EXAMPLES_PER_CAUSE = 6

# A farm may have millions of failures, so causes are drawn from the wanted ones and the recent ones.
_SAMPLE = text("""
    WITH wanted AS (
        SELECT project_id FROM demand WHERE recent_downloads + recent_lookups > 0
        ORDER BY recent_downloads + recent_lookups DESC LIMIT 300
    ), sample AS (
        SELECT failed.* FROM wanted, LATERAL (
            SELECT * FROM jobs WHERE project_id = wanted.project_id AND state = 'failed' OFFSET 0
        ) AS failed
        UNION ALL
        (SELECT * FROM jobs WHERE state IN ('built', 'failed') ORDER BY finished_at DESC LIMIT 3000)
    ), chosen AS (
        SELECT DISTINCT ON (reason, diagnosis->>'subject', project_id) *
        FROM sample WHERE state = 'failed' AND newest
        ORDER BY reason, diagnosis->>'subject', project_id, id DESC
    )
    SELECT id AS job_id, (SELECT name FROM projects WHERE id = project_id),
           (SELECT version FROM releases WHERE id = release_id), target, reason,
           diagnosis->>'subject' AS subject, diagnosis->>'summary' AS summary, diagnosis->>'advice' AS advice,
           coalesce(recent_downloads + recent_lookups, 0) AS demand
    FROM chosen LEFT JOIN demand USING (project_id) ORDER BY demand DESC, id DESC
""")


@dataclass(frozen=True)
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


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class FailureGroup:
    reason: Reason
    jobs: int
    demand: int
    causes: list[Cause]

    @property
    def command(self) -> str:
        return f"wheelfarm requeue --failed --reason {self.reason}"


def failure_groups(connection: Connection, counts: Counter[Reason]) -> list[FailureGroup]:
    by_reason: dict[str, dict[str | None, list[Failure]]] = defaultdict(lambda: defaultdict(list))
    for row in connection.execute(_SAMPLE):
        by_reason[row.reason][row.subject].append(Failure(*row))
    groups = []
    for reason, jobs in counts.items():
        causes = [Cause(failures) for failures in by_reason[reason].values()]
        causes.sort(key=lambda cause: (cause.demand, len(cause.failures)), reverse=True)
        demand = {failure.name: failure.demand for cause in causes for failure in cause.failures}
        groups.append(FailureGroup(reason, jobs, sum(demand.values()), causes[:_CAUSES_PER_REASON]))
    return sorted(groups, key=lambda group: (-group.demand, -group.jobs, group.reason))
