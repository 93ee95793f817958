"""`wheelfarm web` and `wheelfarm export`: the two ways to serve the index."""

import contextlib
from pathlib import Path
from typing import Any

import click

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.text import counted
from wheelfarm_common.system.systemd import start_logging
from wheelfarm_master.cli.options import ADDRESS, current_farm, file_options, target_option
from wheelfarm_master.cli.output import print_results, say, tell, tell_all
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import Farm, open_farm
from wheelfarm_master.index.export import write_export
from wheelfarm_master.index.reading import never_polled
from wheelfarm_master.operations.refresh import refresh_project
from wheelfarm_master.upstream.errors import UnknownProjectError, UpstreamError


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
@file_options()
@target_option
def export(folder: Path, **options: Any) -> None:
    """Write an index into DIR, for nginx or any static web server. Run it again to bring DIR up to date.

    Without -r it has the farm's wheels for every target, and devices need upstream for the rest.
    WHEELFARM_EXPORT_DIR has the master keep such an export current.

    With -r it has all that the files need, upstream's wheels too, and works as a device's only index.
    What is missing is built first.

    \b
    Example:
      wheelfarm export /srv/wheelfarm
      wheelfarm export /srv/greenhouse -r requirements.lock --target trixie-aarch64
    """
    if not options["files"] and any(options.values()):
        raise UsageError(
            "Only an application's export has a choice of targets, extras or groups", "Add -r FILE."
        )
    with current_farm() as farm:
        if options["files"]:
            changes = _export_application(farm, folder, options)
        else:
            _learn_upstreams_files(farm)
            changes = write_export(farm, folder)
    say(f"Exported the index to {folder}: {counted(changes, 'change')}.")
    if farm.settings.require_token:
        from wheelfarm_master.web.authentication import EXPORT_WARNING

        tell(f"Warning: {EXPORT_WARNING}")


def _export_application(farm: Farm, folder: Path, options: dict[str, Any]) -> int:
    # Late, since `wheelfarm web` needs none of this.
    from wheelfarm_master.cli.build import build_and_wait, tell_failures
    from wheelfarm_master.index.application_export import ApplicationExport
    from wheelfarm_master.operations.building.read import BuildRequest, read_request

    with farm.files.scratch("export") as scratch:
        files = read_request(farm.settings, BuildRequest("export", with_deps=True, out=scratch, **options))
        application = ApplicationExport(folder, farm.database, farm.settings)
        application.claim(farm.files)
        outcome = build_and_wait(farm, files, wait=True)
        print_results(outcome.results, as_json=False)
        tell_all("Note", outcome.notes)
        tell_failures(outcome, in_full=False)
        if outcome.has_failed:
            raise FarmError(f"The index in {folder} was not written", "Mend the failures, and export again.")
        houses = outcome.wheelhouses.items()
        return application.write(
            {name: [house.folder / each for each in house.filenames] for name, house in houses}
        )


def _learn_upstreams_files(farm: Farm) -> None:
    """An imported project that no poll has reached would otherwise get a page without them."""
    with farm.database.connect() as connection:
        names = never_polled(connection) if farm.settings.merge_upstream else []
    try:
        for name in names:
            with contextlib.suppress(UnknownProjectError):
                refresh_project(farm.database, farm.settings, name, timeout=_UPSTREAM_SECONDS)
    except UpstreamError as error:
        tell(f"Some pages lack upstream's files. {error}")
