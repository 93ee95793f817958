"""`wheelfarm token`: the tokens that admit clients when require_token is on."""

import time

import click

from wheelfarm_common.model.text import ago, iso_time
from wheelfarm_master.cli.options import current_farm, json_option
from wheelfarm_master.cli.output import columns, say, say_json, tell
from wheelfarm_master.db.history import record_action
from wheelfarm_master.db.tokens import TRUST_SECONDS, USER, add_token, list_tokens, revoke_token
from wheelfarm_master.web.authentication import clear_text_warnings


@click.group()
def token() -> None:
    """Add, revoke and list the tokens that admit clients when require_token is on, or that may upload.

    \b
    Example:
      wheelfarm token add pi-1 > pi-1.token
      wheelfarm token list
      wheelfarm token revoke pi-1
    """


@token.command("add")
@click.argument("name")
@click.option("--upload", is_flag=True, help="Let it also publish, with `twine upload` or `uv publish`.")
def add_command(name: str, upload: bool) -> None:
    """Make a token, and print it alone on standard output. It can't be shown again."""
    with current_farm() as farm, farm.database.begin() as connection:
        secret = add_token(connection, name, can_upload=upload)
        record_action(connection, "token add", name, "--upload" if upload else None)
    say(secret)
    tell(f"Added the token {name}. Clients log in as {USER}, with it as the password. It is not shown again.")
    if upload:
        tell(f"It may upload to /TARGET/upload/ on the farm, as in /{farm.settings.target().name}/upload/.")
    elif not farm.settings.require_token:
        tell("Warning: require_token is off, so the farm admits anyone. Set it, and restart the farm.")
    for warning in clear_text_warnings(farm.settings, has_uploads=upload):
        tell(f"Warning: {warning}")


@token.command("revoke")
@click.argument("name")
def revoke_command(name: str) -> None:
    """Revoke a token at once. NAME may also be the token itself."""
    with current_farm() as farm, farm.database.begin() as connection:
        name = revoke_token(connection, name)
        record_action(connection, "token revoke", name)
    time.sleep(TRUST_SECONDS)
    say(f"Revoked the token {name}.")


@token.command("list")
@json_option
def list_command(as_json: bool) -> None:
    """List the tokens' names, with their last use. --json prints JSON."""
    with current_farm() as farm, farm.database.connect() as connection:
        records = list_tokens(connection)
    if as_json:
        say_json(
            [
                {
                    "name": each.name,
                    "created_at": iso_time(each.created_at),
                    "last_used_at": iso_time(each.last_used_at),
                    "can_upload": each.can_upload,
                }
                for each in records
            ]
        )
    elif records:
        rows = [
            (
                each.name,
                ago(each.created_at),
                ago(each.last_used_at) if each.last_used_at else "never",
                "may upload" if each.can_upload else "",
            )
            for each in records
        ]
        say(columns([("name", "added", "last used", ""), *rows]))
    else:
        say("There are no tokens. `wheelfarm token add NAME` makes one.")
