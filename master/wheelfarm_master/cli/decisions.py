"""The operator's decisions: cancel, skip, unskip, yank, unyank and remove."""

import sys
from collections.abc import Callable, Sequence

import click
from sqlalchemy import Connection

from wheelfarm_common.errors import FarmError, UsageError
from wheelfarm_common.text import one_line
from wheelfarm_master.actions import record_action
from wheelfarm_master.cli.results import describe
from wheelfarm_master.cli.shared import current_farm, dry_run_option, say, target_option, tell
from wheelfarm_master.queue import decisions
from wheelfarm_master.queue.results import results_of
from wheelfarm_master.specs import Spec
from wheelfarm_master.store.withdrawals import remove_wheels, set_yank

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
