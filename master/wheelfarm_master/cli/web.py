"""`wheelfarm web`."""

import click

from wheelfarm_common.addresses import Address
from wheelfarm_common.service import start_logging
from wheelfarm_master.cli.shared import ADDRESS
from wheelfarm_master.farm import open_farm
from wheelfarm_master.settings.loading import load_settings


@click.command()
@click.option("--http", type=ADDRESS, help="Where to listen. Port 0 takes any free port.")
def web(http: Address | None) -> None:
    """Serve the index and the web pages, until SIGINT or SIGTERM.

    It needs the database and the store, and keeps serving while the master is stopped.

    \b
    Example:
      wheelfarm web --http 0.0.0.0:8080
    """
    from wheelfarm_master.web.server import bind, serve

    settings = load_settings(http=http)
    start_logging("web")
    with bind(settings.http) as listener, open_farm(settings) as farm:
        serve(farm, listener)
