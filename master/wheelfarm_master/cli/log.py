"""`wheelfarm log`."""

import time

import click
from sqlalchemy import Connection

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import State
from wheelfarm_master.cli.options import current_farm, target_option
from wheelfarm_master.cli.output import describe, exit_status, tell
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.db.leadership import master_is_running
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.results import JobResult, matching_jobs, results_of
from wheelfarm_master.reports.build_details import AttemptReport, attempts_of
from wheelfarm_master.reports.build_logs import read_pieces
from wheelfarm_master.storage.s3 import StorageAwayError

_LOOK_SECONDS = 0.1


def _choose(connection: Connection, spec: Spec, targets: tuple[str, ...], follow: bool) -> JobResult:
    """Of the newest release's jobs, trials too, the one with the newest attempt. To follow, an open one."""
    jobs = matching_jobs(connection, spec, targets, newest_only=False)
    results = results_of(connection, [job.job_id for job in jobs if job.version == jobs[0].version])
    return max(results, key=lambda each: (follow and not each.state.is_final, each.attempt or 0, each.job_id))


def _newest_attempt(connection: Connection, job_id: int, result: JobResult) -> AttemptReport:
    attempts = attempts_of(connection, job_id)
    if not attempts:
        remedy = "`wheelfarm show` says why." if result.state.is_final else "Add -f to wait for it."
        raise FarmError(
            f"There is no log, since no slave has started this job. {describe(result)[0]}", remedy
        )
    if attempts[-1].log_pruned:
        raise FarmError("That log has been pruned", "`wheelfarm requeue` makes a new one.")
    return attempts[-1]


def _print(farm: Farm, attempt: AttemptReport, offset: int = 0) -> int:
    for piece in read_pieces(farm.logs.log(attempt.id), offset, growing=attempt.is_running):
        click.echo(piece.text, nl=False)
        offset = piece.end
    return offset


class _Follower:
    """Prints a job's log as it grows, from its newest attempt through each later one."""

    def __init__(self, farm: Farm, job_id: int, attempt: int | None) -> None:
        self._farm = farm
        self._job_id = job_id
        self._attempt = attempt or 0
        self._offset = 0
        self._notice = ""

    def run(self) -> JobResult:
        while True:
            try:
                result = self._catch_up()
            except OUTAGES:
                self._tell_once("Waiting for the database.")
            except StorageAwayError:
                self._tell_once("Waiting for the storage.")
            else:
                if result.state.is_final:
                    return result
            time.sleep(_LOOK_SECONDS)

    def _catch_up(self) -> JobResult:
        # In this order, a job that reads as ended has all its attempts listed and all its log on disk.
        with self._farm.database.connect() as connection:
            [result] = results_of(connection, [self._job_id])
            attempts = attempts_of(connection, self._job_id)
            has_master = master_is_running(connection)
        for attempt in attempts:
            if attempt.id > self._attempt:
                self._attempt, self._offset = attempt.id, 0
                self._tell_once(f"Attempt {attempts.index(attempt) + 1}, on {attempt.slave}:")
            if attempt.id == self._attempt:
                self._offset = _print(self._farm, attempt, self._offset)
        if result.state in (State.QUEUED, State.WAITING):
            hint = "" if has_master else ". No master is running: start one with `wheelfarm up`."
            self._tell_once(describe(result)[0] + hint)
        return result

    def _tell_once(self, notice: str) -> None:
        if notice != self._notice:
            tell(notice)
        self._notice = notice


@click.command()
@click.argument("spec")
@target_option
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends, through its retries.")
def log(spec: str, targets: tuple[str, ...], follow: bool) -> int:
    """Print the log of the newest attempt at the newest matching release.

    With --follow, the exit status is 1 when the job fails or is skipped.

    \b
    Example:
      wheelfarm log cffi==1.17.1 -f
    """
    wanted = Spec.parse(spec)
    with current_farm() as farm:
        with farm.database.connect() as connection:
            result = _choose(connection, wanted, targets, follow)
            assert result.job_id is not None
            is_ahead = follow and not result.state.is_final
            attempt = None if is_ahead else _newest_attempt(connection, result.job_id, result)
        if attempt:
            _print(farm, attempt)
        else:
            result = _Follower(farm, result.job_id, result.attempt).run()
            tell(describe(result)[0])
    return exit_status([result]) if follow else 0
