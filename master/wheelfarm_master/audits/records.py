"""What the database holds for audits: the last one of the whole farm, and how a wheel was built."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy import Connection, delete, func, insert, select

from wheelfarm_common.model.builds import BuildReport
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_master.audits.findings import Action, Finding
from wheelfarm_master.config.recipe_files import WrittenRecipe
from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.db.tables import affected_releases, attempts, findings, jobs, wheels

_STATE_KEY = "audit"


@frozen
class LastAudit:
    finished: float
    """In Unix time."""
    advisories: dict[str, int]
    """How many apply, by the value of the Action that mends them."""
    projects: tuple[str, ...]
    """A few of those that they apply to."""
    unchecked: tuple[str, ...]

    @property
    def finished_at(self) -> datetime:
        return datetime.fromtimestamp(self.finished, UTC)


def record_audit(connection: Connection, found: Sequence[Finding], unchecked: Sequence[str]) -> None:
    counts = {
        action.value: len({flaw.id for each in found if each.action is action for flaw in each.advisories})
        for action in Action
    }
    names = dict.fromkeys(wheel.name for each in found for wheel in each.wheels)
    summary = LastAudit(datetime.now(UTC).timestamp(), counts, tuple(names)[:20], tuple(unchecked[:20]))
    # This comes first, since its row's lock makes two audits take turns.
    write_state(connection, _STATE_KEY, to_json(summary))
    connection.execute(delete(affected_releases))
    connection.execute(delete(findings))
    for number, finding in enumerate(found):
        connection.execute(insert(findings).values(id=number, finding=to_json(replace(finding, wheels=()))))
        releases = {(wheel.name, wheel.version) for wheel in finding.wheels}
        rows = [{"project": name, "version": version, "finding_id": number} for name, version in releases]
        connection.execute(insert(affected_releases), rows)


def last_audit(connection: Connection) -> LastAudit | None:
    stored = read_state(connection, _STATE_KEY)
    return from_json(LastAudit, stored) if stored else None


def findings_of(
    connection: Connection, project: str, versions: Collection[str]
) -> list[tuple[Finding, list[str]]]:
    """Each finding, with those of the versions that it applies to."""
    query = (
        select(findings.c.finding, func.array_agg(affected_releases.c.version).label("versions"))
        .join_from(affected_releases, findings, findings.c.id == affected_releases.c.finding_id)
        .where(affected_releases.c.project == project, affected_releases.c.version.in_(versions))
        .group_by(findings.c.id)
        .order_by(findings.c.id)
    )
    return [(from_json(Finding, row.finding), sorted(row.versions)) for row in connection.execute(query)]


@frozen
class RecordedBuild:
    project_id: int
    release_id: int
    untagged_sha256: str
    recipe: WrittenRecipe | None
    report: BuildReport


def recorded_build(connection: Connection, wheel_id: int) -> RecordedBuild | None:
    """The build that first made a wheel. None for an imported one."""
    query = select(*wheels.c["project_id", "release_id", "untagged_sha256"], jobs.c.recipe, attempts.c.report)
    query = query.join_from(wheels, attempts).join(jobs, jobs.c.id == attempts.c.job_id)
    row = connection.execute(query.where(wheels.c.id == wheel_id, attempts.c.report.is_not(None))).first()
    return from_json(RecordedBuild, dict(row._mapping)) if row else None


def report_of(connection: Connection, attempt: int) -> BuildReport:
    return from_json(BuildReport, connection.scalar(select(attempts.c.report).filter_by(id=attempt)))


def last_try(connection: Connection, job_ids: Sequence[int]) -> tuple[int, BuildReport] | None:
    """Of these jobs' attempts in which pip ran, the latest one's job and report."""
    query = select(attempts.c.job_id, attempts.c.report).order_by(attempts.c.id.desc())
    query = query.where(attempts.c.job_id.in_(job_ids), attempts.c.report["timings"].has_key("build"))
    row = connection.execute(query.limit(1)).first()
    return (row.job_id, from_json(BuildReport, row.report)) if row else None
