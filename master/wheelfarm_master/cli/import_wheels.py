"""`wheelfarm import`."""

from collections import Counter
from pathlib import Path

import click

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.text import counted, one_line
from wheelfarm_master.cli.options import current_farm, dry_run_option, json_option, target_option
from wheelfarm_master.cli.output import say, say_json
from wheelfarm_master.db.history import record_action
from wheelfarm_master.operations.importing import ImportResult, Outcome, import_wheels


def _word(outcome: Outcome, dry_run: bool) -> str:
    words = {Outcome.PRESENT: "already published", Outcome.IMPORTED: "to import" if dry_run else "imported"}
    return words.get(outcome, outcome)


def _line(result: ImportResult, dry_run: bool) -> str:
    why = f": {result.why}" if result.why else ""
    return one_line(f"{result.path} {result.target}: {_word(result.outcome, dry_run)}{why}", 2000)


@click.command("import")
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@target_option
@dry_run_option
@json_option
def import_command(paths: tuple[Path, ...], targets: tuple[str, ...], dry_run: bool, as_json: bool) -> int:
    """Publish wheels that were built elsewhere, unchanged, after the checks that the farm's own wheels get.

    A PATH is a wheel, or a folder that is searched for wheels. Aliases and wheels for other ABIs are
    reported and skipped. Running it again adds only what is new.

    \b
    Example:
      wheelfarm import /var/www/simple --target bookworm-armv7l
    """
    counts: Counter[Outcome] = Counter()
    listed = []
    with current_farm() as farm:
        chosen = [farm.settings.target(name) for name in targets] or [farm.settings.target()]
        try:
            for result in import_wheels(farm, paths, chosen, dry_run=dry_run):
                counts[result.outcome] += 1
                if as_json:
                    listed.append(vars(result) | {"path": str(result.path)})
                else:
                    say(_line(result, dry_run))
        finally:
            if counts[Outcome.IMPORTED] and not dry_run:
                names = ", ".join(target.name for target in chosen)
                detail = f"{counted(counts[Outcome.IMPORTED], 'wheel')} for {names}"
                with farm.database.begin() as connection:
                    record_action(connection, "import", one_line(" ".join(map(str, paths))), detail)
    if not counts:
        raise FarmError(f"There is no wheel in {', '.join(map(str, paths))}", "Name wheels, or their folder.")
    if as_json:
        say_json(listed)
    else:
        say(", ".join(f"{counts[each]:,} {_word(each, dry_run)}" for each in Outcome if counts[each]) + ".")
    return 1 if counts[Outcome.REFUSED] else 0
