"""`wheelfarm import`, and `private` and `public`, which say whose a name is."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import click
from packaging.utils import canonicalize_name

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.text import counted, one_line
from wheelfarm_master.catalogue.private_names import private_names
from wheelfarm_master.cli.options import current_farm, dry_run_option, json_option, target_option
from wheelfarm_master.cli.output import say, say_json, tell
from wheelfarm_master.db.history import record_action
from wheelfarm_master.index.withdrawals import make_private, make_public
from wheelfarm_master.operations.importing import Importer, ImportResult, Outcome, Privacy
from wheelfarm_master.operations.refresh import refresh_project
from wheelfarm_master.upstream.errors import UnknownProjectError, UpstreamError


def _word(outcome: Outcome, dry_run: bool) -> str:
    words = {Outcome.PRESENT: "already published", Outcome.IMPORTED: "to import" if dry_run else "imported"}
    return words.get(outcome, outcome)


def _line(result: ImportResult, dry_run: bool) -> str:
    why = f": {result.why}" if result.why else ""
    return one_line(f"{result.path} {result.target}: {_word(result.outcome, dry_run)}{why}", 2000)


def _as_json(result: ImportResult) -> dict[str, object]:
    private = result.privacy and result.privacy is not Privacy.PUBLIC
    fields = {"target": result.target, "outcome": result.outcome, "why": result.why, "private": private}
    return {"path": str(result.path), **fields}


_WHY_PRIVATE = {
    Privacy.PRIVATE: "as you asked",
    Privacy.UNKNOWN_UPSTREAM: "because upstream has no such project",
    Privacy.UNCONFIRMED: "because upstream can't be asked, until it shows that it had these releases before",
}
_NAMES_SHOWN = 10
_UPSTREAM_SECONDS = 10


def _tell_of_private_names(names: dict[Privacy, set[str]], dry_run: bool) -> None:
    for privacy, why in _WHY_PRIVATE.items():
        if chosen := sorted(names[privacy]):
            more = f" and {len(chosen) - _NAMES_SHOWN:,} more" if len(chosen) > _NAMES_SHOWN else ""
            shown = ", ".join(chosen[:_NAMES_SHOWN]) + more
            verb = "Would be" if dry_run else "Now"
            tell(f"{verb} private, {why}: {shown}. `wheelfarm public NAME` undoes it.")


@click.command("import")
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "--private/--public",
    default=None,
    help="Whether the wheels are your own, which makes their names private, or are of upstream's projects.",
)
@target_option
@dry_run_option
@json_option
def import_command(
    paths: tuple[Path, ...], private: bool | None, targets: tuple[str, ...], dry_run: bool, as_json: bool
) -> int:
    """Publish wheels that were built elsewhere, unchanged, after the checks that the farm's own wheels get.

    A PATH is a wheel, or a folder that is searched for wheels. Aliases and wheels for other ABIs are
    reported and skipped. Running it again adds only what is new.

    A name that upstream does not have becomes private: it will never take a file from upstream. If upstream
    has the name, say whose the wheel is. That is not needed for upstream's own files, or for a simple index's
    folder of builds of upstream's releases.

    \b
    Example:
      wheelfarm import /var/www/simple --target bookworm-armv7l
    """
    counts: Counter[Outcome] = Counter()
    listed = []
    names: dict[Privacy, set[str]] = defaultdict(set)
    with current_farm() as farm:
        chosen = [farm.settings.target(name) for name in targets] or [farm.settings.target()]
        try:
            for result in Importer(farm, private, dry_run).import_all(paths, chosen):
                counts[result.outcome] += 1
                if result.privacy:
                    names[result.privacy].add(canonicalize_name(result.path.name.partition("-")[0]))
                if as_json:
                    listed.append(_as_json(result))
                else:
                    say(_line(result, dry_run))
        finally:
            _tell_of_private_names(names, dry_run)
            if (counts[Outcome.IMPORTED] or names[Privacy.PRIVATE]) and not dry_run:
                where = ", ".join(target.name for target in chosen) + (", private" if private else "")
                detail = f"{counted(counts[Outcome.IMPORTED], 'wheel')} for {where}"
                with farm.database.begin() as connection:
                    record_action(connection, "import", one_line(" ".join(map(str, paths))), detail)
    if not counts:
        raise FarmError(f"There is no wheel in {', '.join(map(str, paths))}", "Name wheels, or their folder.")
    if as_json:
        say_json(listed)
    else:
        say(", ".join(f"{counts[each]:,} {_word(each, dry_run)}" for each in Outcome if counts[each]) + ".")
    return 1 if counts[Outcome.REFUSED] else 0


def _project_names(texts: Sequence[str]) -> list[str]:
    specs = list(map(Spec.parse, texts))
    for spec in specs:
        if spec.specifier:
            raise UsageError(f"{spec} names versions", f"Only a whole project is private: use {spec.name}.")
    return list(dict.fromkeys(spec.name for spec in specs))


@click.command("private")
@click.argument("names", metavar="[NAME]...", nargs=-1)
def private_command(names: tuple[str, ...]) -> None:
    """Make names private, so that they take nothing from upstream. With no NAME, list the private names.

    A private name's page has only the wheels that were imported or built from your own source. The farm's
    builds of upstream's releases leave the page, and are kept.

    \b
    Example:
      wheelfarm private acme-driver
    """
    chosen = _project_names(names)
    with current_farm() as farm:
        for name in chosen:
            with farm.database.begin() as connection:
                changed = make_private(connection, name)
                record_action(connection, "private", name)
            say(f"{name} is {'now' if changed else 'already'} private.")
        if chosen:
            return
        with farm.database.connect() as connection:
            listed = private_names(connection)
    for name, is_confirmed in listed.items():
        say(name if is_confirmed else f"{name} (until upstream answers)")
    if not listed:
        tell("No name is private. Make one so with `wheelfarm private NAME`.")


@click.command("public")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def public_command(names: tuple[str, ...]) -> int:
    """Undo `private`: upstream's project of the same name joins the page again, and can be built.

    Do it only for a name that you trust on upstream. Devices take its newest release from there.

    \b
    Example:
      wheelfarm public acme-driver
    """
    chosen, status = _project_names(names), 0
    with current_farm() as farm:
        for name in chosen:
            try:
                with farm.database.begin() as connection:
                    make_public(connection, name)
                    record_action(connection, "public", name)
            except FarmError as error:
                tell(f"Error: {error}")
                status = error.exit_status
                continue
            say(f"{name} is now public.")
            try:
                refresh_project(farm.database, farm.settings, name, timeout=_UPSTREAM_SECONDS)
            except UnknownProjectError:
                tell(f"Upstream has no {name}. Whoever registers it there can put files on its page.")
            except UpstreamError as error:
                tell(f"Its page lacks upstream's files until the next poll. {error}")
    return status
