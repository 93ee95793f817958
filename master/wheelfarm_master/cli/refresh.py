"""`wheelfarm refresh`."""

import click

from wheelfarm_master.cli.options import current_farm
from wheelfarm_master.cli.output import say
from wheelfarm_master.db.history import record_action
from wheelfarm_master.queue.root_updates import request_updates


@click.command()
def refresh() -> None:
    """Have each slave take its archives' updates into its roots, before its next build.

    Running builds keep the roots that they have. Slaves also do this by themselves, every refresh_days.

    \b
    Example:
      wheelfarm refresh
    """
    with current_farm() as farm, farm.database.begin() as connection:
        request_updates(connection)
        record_action(connection, "refresh", "the slaves' roots")
    say("Each slave will look for updates before its next build.")
