"""`wheelfarm requeue`: build again."""

from collections.abc import Callable, Sequence
from functools import partial

import click
from sqlalchemy import Connection

from wheelfarm_common.errors import FarmError, UsageError
from wheelfarm_common.outcomes import Reason, State
from wheelfarm_master.actions import record_action
from wheelfarm_master.cli.results import exit_status, print_results
from wheelfarm_master.cli.shared import current_farm, dry_run_option, json_option, target_option, tell
from wheelfarm_master.cli.waiter import Waiter
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue import decisions
from wheelfarm_master.queue.jobs import Priority
from wheelfarm_master.queue.results import JobResult, results_of
from wheelfarm_master.specs import Spec

_BATCH = 2000


@click.command()
@click.argument("specs", metavar="[SPEC]...", nargs=-1)
@click.option("--failed", is_flag=True, help="Take every failed job, instead of specs.")
@click.option(
    "--reason",
    type=click.Choice([each.value for each in Reason]),
    metavar="REASON",
    help="With --failed, take only the failures for this reason.",
)
@target_option
@click.option("--wait", is_flag=True, help="Wait for the results. If no farm appears in 10 s, start one.")
@dry_run_option
@json_option
def requeue(
    specs: tuple[str, ...],
    failed: bool,
    reason: str | None,
    targets: tuple[str, ...],
    wait: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    """Build the newest recorded release that matches again, or a whole class of failures.

    A wheel that comes out different gets a build tag. Published wheels never change.

    \b
    Examples:
      wheelfarm requeue 'cffi==1.17.1' --wait
      wheelfarm requeue --failed --reason missing-system-package
    """
    if bool(specs) == failed or (reason and not failed):
        raise UsageError("requeue takes either specs, or --failed with an optional --reason", "Give one.")
    status = 0
    results: list[JobResult] = []
    with current_farm() as farm:
        if failed:
            results = _requeue_failures(farm, Reason(reason) if reason else None, targets, dry_run)
        for text in specs:
            try:
                results += _requeue_spec(farm, Spec.parse(text), targets, dry_run)
            except FarmError as error:
                tell(f"Error: {error}")
                status = max(status, error.exit_status)
        if dry_run:
            tell("This was a dry run: nothing has changed.")
        elif wait:
            names = {result.target for result in results if not result.state.is_final}
            wanted = [target for target in farm.settings.targets.values() if target.name in names]
            with Waiter(farm, wanted, expects_farm=True) as waiter:
                results = waiter.wait(results)
    print_results(results, as_json)
    return max(status, exit_status(results))


def _requeue_spec(farm: Farm, spec: Spec, targets: Sequence[str], dry_run: bool) -> list[JobResult]:
    results = _apply(farm, partial(decisions.requeue_release, spec=spec, targets=targets), str(spec), dry_run)
    if any(result.state is State.UPSTREAM for result in results):
        pin = f"{spec.name}=={results[0].version}"
        tell(f"Upstream has a wheel of {pin}. To build it anyway: wheelfarm add --force '{pin}'")
    return results


def _requeue_failures(
    farm: Farm, reason: Reason | None, targets: Sequence[str], dry_run: bool
) -> list[JobResult]:
    with farm.database.connect() as connection:
        failures = decisions.failed_jobs(connection, reason, targets)
    tell(f"Failed jobs to build again: {len(failures)}")
    # A large class of failures must not hold up the operator's next request.
    priority = Priority.OPERATOR if len(failures) <= 100 else Priority.FRESH
    results = []
    for start in range(0, len(failures), _BATCH):
        batch = partial(decisions.requeue, job_ids=failures[start : start + _BATCH], priority=priority)
        results += _apply(farm, batch, f"failed: {reason or 'all'}", dry_run)
    return results


def _apply(
    farm: Farm, change: Callable[[Connection], list[int]], subject: str, dry_run: bool
) -> list[JobResult]:
    with farm.database.connect() as connection:
        results = results_of(connection, change(connection))
        record_action(connection, "requeue", subject, f"jobs: {len(results)}")
        if not dry_run:
            connection.commit()
    return results
