"""`wheelfarm history`."""

import click

from wheelfarm_common.text import printable
from wheelfarm_master.cli.columns import columns
from wheelfarm_master.cli.shared import current_farm, json_option, say, say_json, tell
from wheelfarm_master.reports.history import recent_actions
from wheelfarm_master.reports.status_json import iso_time


@click.command()
@click.argument("word", default="")
@click.option(
    "--limit", type=click.IntRange(1, 1_000_000), default=50, show_default=True, help="How many to list."
)
@json_option
def history(word: str, limit: int, as_json: bool) -> None:
    """List what operators have done, newest last. With WORD, list only the actions that mention it.

    \b
    Example:
      wheelfarm history cffi
    """
    with current_farm() as farm, farm.database.connect() as connection:
        found = recent_actions(connection, limit, printable(word))
    records = [vars(action) | {"taken_at": iso_time(action.taken_at)} for action in found]
    if as_json:
        say_json(records)
    elif records:
        rows = [[value or "" for value in record.values()] for record in records]
        say(columns([("time", "operator", "command", "subject", "detail"), *rows]))
    else:
        tell(f"No recorded action mentions {word!r}." if word else "No action has been recorded.")
