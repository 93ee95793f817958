"""`wheelfarm check`, `wheelfarm prune` and `wheelfarm move-store`."""

import time

import click
from sqlalchemy import Engine

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.text import counted, size
from wheelfarm_master.cli.options import current_farm, dry_run_option, json_option
from wheelfarm_master.cli.output import say, say_json, tell
from wheelfarm_master.config.loading import load_settings, parse_store_url
from wheelfarm_master.db.history import record_action
from wheelfarm_master.farm import open_home
from wheelfarm_master.index.expiry import Expiry, remove_expired
from wheelfarm_master.operations import moving, pruning
from wheelfarm_master.operations.checking.farm_check import Finding, check_farm
from wheelfarm_master.storage.blobs import FOLDER
from wheelfarm_master.storage.choice import describe_store

_PROGRESS_SECONDS = 5


@click.command()
@click.option("--repair", is_flag=True, help="Mend what can be mended.")
@click.option("--quick", is_flag=True, help="Compare the wheels' sizes, without reading them.")
@json_option
def check(repair: bool, quick: bool, as_json: bool) -> int:
    """Compare the store, the logs, the queue and the export with the database.

    It is safe beside a running farm. The exit status is 1 while a problem remains.

    \b
    Example:
      wheelfarm check --repair
    """
    findings = []
    with current_farm() as farm:
        for finding in check_farm(farm, repair=repair, thorough=not quick):
            findings.append(finding)
            if not as_json:
                say(_as_text(finding))
    is_clean = all(finding.repaired for finding in findings)
    if as_json:
        say_json({"clean": is_clean, "problems": [_as_json(finding) for finding in findings]})
    else:
        say(_summary(findings))
    return 0 if is_clean else 1


def _as_text(finding: Finding) -> str:
    problem = finding.problem
    label = "Repaired" if finding.repaired else "With --repair" if problem.mend else "To do"
    return f"{problem.description}\n  {label}: {problem.remedy}"


def _as_json(finding: Finding) -> dict[str, object]:
    problem = finding.problem
    return {
        "kind": problem.kind.value,
        "description": problem.description,
        "remedy": problem.remedy,
        "repairable": problem.mend is not None,
        "repaired": finding.repaired,
    }


def _summary(findings: list[Finding]) -> str:
    if not findings:
        return "The farm is clean."
    repaired = sum(finding.repaired for finding in findings)
    return f"Found {counted(len(findings), 'problem')}" + (f", and repaired {repaired}." if repaired else ".")


_DAYS = click.IntRange(0, pruning.MAX_DAYS)


def _remove_wheels(database: Engine, expiry: Expiry, dry_run: bool) -> None:
    tally = pruning.Tally()
    try:
        for wheel in remove_expired(database, expiry, dry_run=dry_run):
            tally.add(wheel.size)
            say(f"{wheel.filename} on {wheel.target}")
    finally:
        summary = f"{counted(tally.count, 'wheel')}: {size(tally.bytes)}"
        if tally.count and not dry_run:
            with database.begin() as connection:
                record_action(connection, "prune", "old or unused wheels", summary)
    say(f"{'Would remove' if dry_run else 'Removed'} {summary}.")


@click.command()
@click.option(
    "--days",
    type=_DAYS,
    metavar="N",
    help=f"Keep what is newer than this. [default: retention_days, else {pruning.DEFAULT_DAYS}]",
)
@click.option("--older-than", type=_DAYS, metavar="DAYS", help="Also remove wheels that are older than this.")
@click.option(
    "--unused-for", type=_DAYS, metavar="DAYS", help="Also remove wheels with no download for this long."
)
@click.option(
    "--keep", type=click.IntRange(0), metavar="N", help="Spare each project's N newest releases. [default: 1]"
)
@dry_run_option
def prune(
    days: int | None, older_than: int | None, unused_for: int | None, keep: int | None, dry_run: bool
) -> None:
    """Delete the logs of old failed attempts, unreferenced files, and what crashes left in the spool.

    It is safe beside a running farm. Published wheels stay, unless you give --older-than or --unused-for.
    With both, a wheel must meet both. Imported wheels and builds of your own source always stay.

    \b
    Examples:
      wheelfarm prune --days 90
      wheelfarm prune --unused-for 180 --dry-run
    """
    expires = older_than is not None or unused_for is not None
    if keep is not None and not expires:
        raise UsageError("--keep alone removes nothing", "Give --older-than or --unused-for too.")
    with current_farm() as farm:
        if expires:
            _remove_wheels(
                farm.database, Expiry(older_than, unused_for, 1 if keep is None else keep), dry_run
            )
        if days is None:
            days = farm.settings.retention_days or pruning.DEFAULT_DAYS
        pruned = pruning.prune(farm, days, dry_run=dry_run)
    if pruned.warning:
        tell(pruned.warning)
    say(
        f"{'Would delete' if dry_run else 'Deleted'} {pruned}."
        if pruned
        else f"There is nothing {'else ' if expires else ''}to prune."
    )


def _destination(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    try:
        return value if value == FOLDER else parse_store_url(value)
    except ValueError as error:
        raise click.BadParameter(f"Give `{FOLDER}`, or {error}.") from None


@click.command("move-store")
@click.argument("destination", callback=_destination)
@click.option("--keep", is_flag=True, help="Leave the files in the old store too.")
@click.option("--no-copy", is_flag=True, help="Only switch: the files were copied by other means.")
def move_store(destination: str, keep: bool, no_copy: bool) -> int:
    """Move the wheels, sources and logs to a bucket, or with `folder` back into the home.

    Stop the farm first. Each copy is read back and compared before the farm switches, and the old files
    are deleted last. After an interruption, run the same command again.

    \b
    Example:
      wheelfarm move-store s3://wheels/farm
    """
    settings, next_report = load_settings(), time.monotonic() + _PROGRESS_SECONDS

    def report(moved: moving.Moved) -> None:
        nonlocal next_report
        if time.monotonic() >= next_report:
            next_report = time.monotonic() + _PROGRESS_SECONDS
            tell(f"Copied {moved} so far.")

    with open_home(settings) as database:
        moved = moving.move_store(
            database, settings.home, destination, keep=keep, copy=not no_copy, on_progress=report
        )
    place = describe_store(destination)
    say(f"Moved {moved} to {place}." if moved and not no_copy else f"The farm's files are in {place}.")
    if destination != (settings.store_url or FOLDER):
        change = "remove store_url from" if destination == FOLDER else f'put store_url = "{destination}" in'
        say(f"Now {change} {settings.home / 'wheelfarm.toml'}, or do the same with WHEELFARM_STORE_URL.")
    for location in moved.damaged if moved else ():
        tell(f"{location} is damaged, and was left there. Run `wheelfarm check --repair`.")
    return int(bool(moved and moved.damaged))
