"""The operator's decisions: requeue, cancel, skip, unskip, forget, yank, unyank and remove."""

import sys
from collections.abc import Callable, Sequence
from functools import partial

import click
from sqlalchemy import Connection

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.text import one_line
from wheelfarm_master.cli.options import current_farm, dry_run_option, json_option, target_option
from wheelfarm_master.cli.output import describe, exit_status, print_results, say, tell
from wheelfarm_master.cli.progress import Waiter
from wheelfarm_master.db.history import record_action
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.withdrawals import remove_wheels, set_yank
from wheelfarm_master.queue import decisions, learned_recipes
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.results import JobResult, results_of

MAX_REASON_LENGTH = 500

specs_argument = click.argument("specs", metavar="SPEC...", nargs=-1, required=True)


def _check_reason(_ctx: click.Context, option: click.Parameter, reason: str) -> str:
    if len(reason) > MAX_REASON_LENGTH or (option.required and not one_line(reason)):
        raise click.BadParameter(f"give a reason of 1 to {MAX_REASON_LENGTH} characters")
    return one_line(reason)


def _decide(
    command: str,
    specs: Sequence[str],
    decision: Callable[[Connection, Spec], list[str]],
    *,
    dry_run: bool,
    targets: Sequence[str] = (),
    reason: str | None = None,
) -> int:
    """Apply a decision to each spec in a transaction of its own, so that a bad one stops no other."""
    status = 0
    with current_farm() as farm:
        for text in specs:
            try:
                spec = Spec.parse(text)
                with farm.database.connect() as connection:
                    lines = decision(connection, spec)
                    subject = f"{spec} on {', '.join(targets)}" if targets else str(spec)
                    record_action(connection, command, subject, reason)
                    if not dry_run:
                        connection.commit()
            except FarmError as error:
                tell(f"Error: {error}")
                status = max(status, error.exit_status)
            else:
                say("\n".join(lines))
    if dry_run:
        tell("This was a dry run: nothing has changed.")
    return status


def _headings(connection: Connection, job_ids: Sequence[int]) -> list[str]:
    return [describe(result)[0] for result in results_of(connection, job_ids)]


@click.command()
@specs_argument
@target_option
@dry_run_option
def cancel(specs: tuple[str, ...], targets: tuple[str, ...], dry_run: bool) -> int:
    """End the queued, waiting and running jobs that match. They become `skipped`.

    \b
    Example:
      wheelfarm cancel 'scipy==1.13.0'
    """

    def decision(connection: Connection, spec: Spec) -> list[str]:
        return _headings(connection, decisions.cancel(connection, spec, targets))

    return _decide("cancel", specs, decision, dry_run=dry_run, targets=targets)


@click.command()
@specs_argument
@click.option("--reason", required=True, callback=_check_reason, help="Shown wherever the release is.")
@target_option
@dry_run_option
def skip(specs: tuple[str, ...], reason: str, targets: tuple[str, ...], dry_run: bool) -> int:
    """Stop building the releases that match. A bare name covers future releases too.

    \b
    Example:
      wheelfarm skip pywin32 --reason 'only for Windows'
    """

    def decision(connection: Connection, spec: Spec) -> list[str]:
        return [
            f"Skipping {spec}.",
            *_headings(connection, decisions.skip(connection, spec, targets, reason)),
        ]

    return _decide("skip", specs, decision, dry_run=dry_run, targets=targets, reason=reason)


@click.command()
@specs_argument
@target_option
@dry_run_option
def unskip(specs: tuple[str, ...], targets: tuple[str, ...], dry_run: bool) -> int:
    """Lift a skip, and queue the jobs that it held back.

    \b
    Example:
      wheelfarm unskip pywin32
    """

    def decision(connection: Connection, spec: Spec) -> list[str]:
        queued = decisions.unskip(connection, spec, targets)
        return [f"No longer skipping {spec}.", *_headings(connection, queued)]

    return _decide("unskip", specs, decision, dry_run=dry_run, targets=targets)


@click.command()
@specs_argument
@target_option
@dry_run_option
def forget(specs: tuple[str, ...], targets: tuple[str, ...], dry_run: bool) -> int:
    """Forget what repairs have taught the farm about the releases that match.

    Published wheels and recipe files stay. To build a release afresh, requeue it afterwards.

    \b
    Example:
      wheelfarm forget pyyaml
    """

    def decision(connection: Connection, spec: Spec) -> list[str]:
        return [
            f"{spec.name} {version}".rstrip() + f" on {target}: learned recipe forgotten"
            for version, target in learned_recipes.forget(connection, spec, targets)
        ]

    return _decide("forget", specs, decision, dry_run=dry_run, targets=targets)


@click.command()
@specs_argument
@click.option("--reason", default="", callback=_check_reason, help="Shown by installers.")
@dry_run_option
def yank(specs: tuple[str, ...], reason: str, dry_run: bool) -> int:
    """Mark releases as yanked on every target, upstream's files included.

    Installers then take them only on an exact pin. The yank outlasts upstream's changes.

    \b
    Example:
      wheelfarm yank 'spidev==3.7' --reason 'hangs on a Pi 5'
    """

    def decision(connection: Connection, spec: Spec) -> list[str]:
        return [f"{spec.name} {version}: yanked" for version in set_yank(connection, spec, reason)]

    return _decide("yank", specs, decision, dry_run=dry_run, reason=reason or None)


@click.command()
@specs_argument
@dry_run_option
def unyank(specs: tuple[str, ...], dry_run: bool) -> int:
    """Lift an operator's yank.

    \b
    Example:
      wheelfarm unyank 'spidev==3.7'
    """

    def decision(connection: Connection, spec: Spec) -> list[str]:
        return [f"{spec.name} {version}: yank lifted" for version in set_yank(connection, spec, None)]

    return _decide("unyank", specs, decision, dry_run=dry_run)


@click.command()
@specs_argument
@target_option
@click.option("--yes", is_flag=True, help="Don't ask first.")
@dry_run_option
def remove(specs: tuple[str, ...], targets: tuple[str, ...], yes: bool, dry_run: bool) -> int:
    """Withdraw published wheels for good. Lock files that pin them stop installing, so prefer `yank`.

    \b
    Example:
      wheelfarm remove 'spidev==3.7' --yes
    """

    def decision(connection: Connection, spec: Spec) -> list[str]:
        if not (yes or dry_run):
            doomed = remove_wheels(connection, spec, targets)
            connection.rollback()
            _confirm_removal(spec, doomed)
        return [f"{name} on {target}: removed" for target, name in remove_wheels(connection, spec, targets)]

    return _decide("remove", specs, decision, dry_run=dry_run, targets=targets)


def _confirm_removal(spec: Spec, doomed: list[tuple[str, str]]) -> None:
    tell("\n".join(f"{name} on {target}" for target, name in doomed))
    click.echo("Remove these for good? [y/N] ", err=True, nl=False)
    answer = sys.stdin.readline()
    if not answer:
        tell("")
        raise UsageError("Removing asks first, and there was no answer", "Pass --yes.")
    if answer.strip().lower() not in ("y", "yes"):
        raise FarmError(f"Nothing of {spec} was removed")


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
