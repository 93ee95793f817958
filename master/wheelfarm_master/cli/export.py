"""`wheelfarm export`."""

import contextlib
from pathlib import Path

import click

from wheelfarm_master.cli.shared import current_farm, say, tell
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.export import write_export
from wheelfarm_master.index.reading import never_polled
from wheelfarm_master.reports.wording import counted
from wheelfarm_master.upstream.errors import UnknownProjectError, UpstreamError
from wheelfarm_master.upstream.refresh import refresh_project

_UPSTREAM_SECONDS = 10


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def export(folder: Path) -> None:
    """Write every target's index into DIR, for nginx or any static web server.

    Pages are replaced atomically, and wheels are hard links to the store where the file system allows.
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
