"""`watch`, `unwatch` and `poll`: following upstream."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.text import counted
from wheelfarm_master.catalogue import watching
from wheelfarm_master.catalogue.watching import read_watch_all
from wheelfarm_master.cli.options import current_farm, dry_run_option, file_options, target_option
from wheelfarm_master.cli.output import say, tell, tell_all
from wheelfarm_master.db.history import record_action
from wheelfarm_master.db.leadership import master_is_running
from wheelfarm_master.farm import Farm
from wheelfarm_master.operations import refresh
from wheelfarm_master.operations.building.read import BuildRequest, read_request
from wheelfarm_master.operations.outdated import specs_from_the_index
from wheelfarm_master.operations.polling import PollReport, poll
from wheelfarm_master.upstream.client import Client

_PLAIN_PROGRESS_SECONDS = 10


def _for_each_name(texts: Sequence[str], act: Callable[[str], None]) -> int:
    """Act on every name, whatever happens to the others, and return the exit status."""
    status = 0
    for text in dict.fromkeys(texts):
        try:
            spec = Spec.parse(text)
            if spec.specifier:
                raise UsageError(
                    f"{text!r} names versions", f"Only whole projects are watched: use {spec.name}."
                )
            act(spec.name)
        except FarmError as error:
            tell(f"Error: {error}")
            status = max(status, error.exit_status)
    return status


@click.command("watch")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Follow every project that upstream has.")
@click.option("--older", is_flag=True, help="Queue the older releases too, as backlog.")
@file_options()
@target_option
@dry_run_option
def watch_command(
    names: tuple[str, ...],
    everything: bool,
    older: bool,
    targets: tuple[str, ...],
    dry_run: bool,
    **files: Any,
) -> int:
    """Follow projects: queue the newest release of each now, and every later one when it appears.

    Watching again with another --target adds that target. With no NAME, list what is followed.
    -r follows the projects that a file takes from upstream, each on the targets that need it.

    \b
    Examples:
      wheelfarm watch numpy cffi
      wheelfarm watch -r requirements.lock
      wheelfarm watch --all --target trixie-armv7l
    """
    has_projects = bool(names or files["files"])
    if has_projects and everything:
        raise UsageError("--all covers every project", "Give names or --all, not both.")
    if not has_projects and not everything and (older or targets or dry_run or any(files.values())):
        raise UsageError("Nothing to watch", "Name a project or a file, or give --all.")
    with current_farm() as farm:
        if files["files"]:
            request = BuildRequest("watch", targets=targets, **files)
            return _watch_application(farm, request, names, older, dry_run)
        targets = targets or (farm.settings.target().name,)
        if names:
            return _for_each_name(names, lambda name: _watch_one(farm, name, targets, older, dry_run))
        if everything:
            _watch_all(farm, targets, older, dry_run)
        else:
            _list_watched(farm)
    return 0


def _watch_one(farm: Farm, name: str, targets: Sequence[str], older: bool, dry_run: bool) -> None:
    queued = refresh.watch_project(farm.database, farm.settings, name, targets, older=older, dry_run=dry_run)
    builds = counted(queued, "build")
    if dry_run:
        say(f"Would watch {name} for {', '.join(targets)}, and queue {builds}.")
        return
    with farm.database.begin() as connection:
        record_action(connection, "watch", name, ", ".join(targets))
    say(f"Watching {name} for {', '.join(targets)}: {builds} queued.")


def _watch_application(
    farm: Farm, request: BuildRequest, names: Sequence[str], older: bool, dry_run: bool
) -> int:
    draft = read_request(farm.settings, request).draft
    wanted: dict[str, list[str]] = {}
    for target, spec in specs_from_the_index(draft, farm.database):
        if spec.name not in draft.private_names and target.name not in wanted.setdefault(spec.name, []):
            wanted[spec.name].append(target.name)
    tell_all("Error", draft.problems)
    every_target = [target.name for target in draft.targets]
    status = _for_each_name(
        [*names, *wanted], lambda name: _watch_one(farm, name, wanted.get(name, every_target), older, dry_run)
    )
    return max(status, 1 if draft.problems else 0)


def _watch_all(farm: Farm, targets: Sequence[str], older: bool, dry_run: bool) -> None:
    with farm.database.begin() as connection:
        watched = watching.watch_all(connection, targets, older=older)
        record_action(connection, "watch", "--all", ", ".join(targets))
        is_running = master_is_running(connection)
        if dry_run:
            connection.rollback()
    verb = "Would watch" if dry_run else "Watching"
    releases = "every release" if watched.older else "the newest release and all later ones"
    say(f"{verb} every project for {', '.join(watched.targets)}: {releases}.")
    if is_running and not dry_run:
        tell("The master is starting on it. `wheelfarm status` shows how far it is.")
    elif not dry_run:
        tell("No master is running. Start the sync with `wheelfarm up`, or `wheelfarm poll`.")


def _list_watched(farm: Farm) -> None:
    with farm.database.connect() as connection:
        everything, by_name = read_watch_all(connection), watching.watched_projects(connection)
    if everything:
        say(f"every project: {', '.join(everything.targets)}")
    for name, targets in by_name.items():
        say(f"{name}: {', '.join(targets)}")
    if not everything and not by_name:
        tell("Nothing is watched. Follow a project with `wheelfarm watch NAME`.")


@click.command("unwatch")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Undo `watch --all`. Named projects stay watched.")
@target_option
@dry_run_option
def unwatch_command(names: tuple[str, ...], everything: bool, targets: tuple[str, ...], dry_run: bool) -> int:
    """Stop following projects, on every target or on the given ones. Jobs and wheels stay.

    \b
    Example:
      wheelfarm unwatch numpy --target trixie-armv7l
    """
    if bool(names) == everything:
        raise UsageError("Say what to stop watching", "Give either names or --all.")
    verb = "Would stop" if dry_run else "Stopped"
    where = f" for {', '.join(targets)}" if targets else ""

    def unwatch(name: str | None) -> None:
        subject = name or "the whole upstream"
        with farm.database.begin() as connection:
            if name is None:
                was_watched = watching.unwatch_all(connection, targets)
            else:
                was_watched = watching.unwatch_project(connection, name, targets)
            is_covered = name is not None and read_watch_all(connection) is not None
            remedy = f"To leave it out of `watch --all`, run `wheelfarm skip {name} --reason TEXT`."
            if not was_watched and is_covered:
                raise FarmError(f"The farm is not watching {name} by name{where}", remedy)
            if not was_watched:
                raise FarmError(
                    f"The farm is not watching {subject}{where}", "`wheelfarm watch` lists what it is."
                )
            record_action(connection, "unwatch", name or "--all", ", ".join(targets) or None)
            if dry_run:
                connection.rollback()
        say(f"{verb} watching {subject}{where}.")
        if is_covered:
            tell(remedy)

    with current_farm() as farm:
        if names:
            return _for_each_name(names, unwatch)
        unwatch(None)
    return 0


@contextlib.contextmanager
def _sync_progress() -> Iterator[Callable[[PollReport], None]]:
    """Shows a first sync: one line that is rewritten on a terminal, and a line now and then in a pipe."""
    is_terminal = sys.stderr.isatty()
    started, shown_at = time.monotonic(), None

    def show(report: PollReport) -> None:
        nonlocal shown_at
        now = time.monotonic()
        if report.total and (is_terminal or shown_at is None or now - shown_at > _PLAIN_PROGRESS_SECONDS):
            shown_at, rate = now, report.checked / (now - started)
            line = f"First sync: {report.done:,} of {report.total:,} projects, {rate:,.0f} a second"
            click.echo(f"\r{line}\x1b[K" if is_terminal else line, err=True, nl=not is_terminal)

    try:
        yield show
    finally:
        if is_terminal and shown_at is not None:
            click.echo(err=True)


@click.command("poll")
def poll_command() -> int:
    """Ask upstream now about every project that the farm knows, and queue what watching calls for.

    A running master does this by itself. An interrupted poll goes on from where it was.

    \b
    Example:
      wheelfarm poll
    """
    with current_farm() as farm, _sync_progress() as progress:
        report = poll(farm, Client(farm.settings.upstream), on_progress=progress)
    for error in report.errors:
        tell(f"Error: {error}")
    if report.failed > len(report.errors):
        tell(f"{counted(report.failed - len(report.errors), 'more page')} failed. The next poll tries again.")
    checked, jobs = counted(report.checked, "project"), counted(report.jobs, "job")
    say(f"Checked {checked}: {report.changed:,} changed, {jobs} added.")
    return 1 if report.failed else 0
