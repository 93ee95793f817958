"""`wheelfarm prune`."""

import click

from wheelfarm_master.cli.shared import current_farm, dry_run_option, say, tell
from wheelfarm_master.maintenance import pruning


@click.command()
@click.option(
    "--days",
    type=click.IntRange(0, pruning.MAX_DAYS),
    metavar="N",
    help=f"Keep what is newer than this. [default: retention_days, else {pruning.DEFAULT_DAYS}]",
)
@dry_run_option
def prune(days: int | None, dry_run: bool) -> None:
    """Delete the logs of old failed attempts, unreferenced files, and what crashes left in the spool.

    A published wheel and the log of its build are never deleted. It is safe beside a running farm.

    \b
    Example:
      wheelfarm prune --days 90 --dry-run
    """
    with current_farm() as farm:
        if days is None:
            days = farm.settings.retention_days or pruning.DEFAULT_DAYS
        pruned = pruning.prune(farm, days, dry_run=dry_run)
    if pruned.warning:
        tell(pruned.warning)
    say(f"{'Would delete' if dry_run else 'Deleted'} {pruned}." if pruned else "There is nothing to prune.")
