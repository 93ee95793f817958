"""`wheelfarm web` and `wheelfarm export`: the two ways to serve the index."""

import contextlib
from pathlib import Path

import click

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.text import counted
from wheelfarm_common.system.systemd import start_logging
from wheelfarm_master.cli.options import ADDRESS, current_farm
from wheelfarm_master.cli.output import say, tell
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import Farm, open_farm
from wheelfarm_master.index.export import write_export
from wheelfarm_master.index.reading import never_polled
from wheelfarm_master.operations.refresh import refresh_project
from wheelfarm_master.upstream.client import UnknownProjectError, UpstreamError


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
    from wheelfarm_master.web.tls import load_certificate

    settings = load_settings(http=http)
    certificate = load_certificate(settings)
    start_logging("web")
    with bind(settings.http) as listener, open_farm(settings) as farm:
        serve(farm, listener, certificate)


_UPSTREAM_SECONDS = 10


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def export(folder: Path) -> None:
    """Write every target's index into DIR, for nginx or any static web server.

    Pages are replaced atomically, and wheels are copied.
    Run it again to bring DIR up to date, or set WHEELFARM_EXPORT_DIR and the master keeps it current.

    \b
    Example:
      wheelfarm export /srv/wheelfarm
    """
    with current_farm() as farm:
        if farm.settings.merge_upstream:
            _learn_upstreams_files(farm)
        changes = write_export(farm, folder)
    say(f"Exported the index to {folder}: {counted(changes, 'change')}.")
    if farm.settings.require_token:
        from wheelfarm_master.web.authentication import EXPORT_WARNING

        tell(f"Warning: {EXPORT_WARNING}")


def _learn_upstreams_files(farm: Farm) -> None:
    """An imported project that no poll has reached would otherwise get a page without them."""
    with farm.database.connect() as connection:
        names = never_polled(connection)
    try:
        for name in names:
            with contextlib.suppress(UnknownProjectError):
                refresh_project(farm, name, timeout=_UPSTREAM_SECONDS)
    except UpstreamError as error:
        tell(f"Some pages lack upstream's files. {error}")
