"""Learned recipes keep the slave's build options as typed values, and no longer as variables."""

import json
from typing import Any

from alembic import op
from sqlalchemy import text

revision = "0016"
down_revision = "0015"

_FLAGS = {
    "CFLAGS": "c_flags",
    "CXXFLAGS": "cxx_flags",
    "LDFLAGS": "link_flags",
    "WHEELFARM_DROP_FLAGS": "dropped_flags",
    "WHEELFARM_LAST_FLAGS": "last_flags",
}
_FOLDERS = {
    "CPATH": "include_folders",
    "LIBRARY_PATH": "library_folders",
    "PKG_CONFIG_PATH": "pkg_config_folders",
}
_SWITCHES = {
    ("WHEELFARM_JOBS", "1"): ("jobs", 1),
    ("WHEELFARM_AS_PI", "1"): ("as_pi", True),
    ("WHEELFARM_NATIVE_TOOLS", "0"): ("native_tools", False),
    ("WHEELFARM_LENIENT_PATCH", "1"): ("lenient_patch", True),
    ("CYTHON_FORCE_REGEN", "1"): ("regenerate_cython", True),
    ("CARGO_NET_OFFLINE", "true"): ("fetch_crates", True),
}
# Few different recipes have variables, so each is converted once.
_PLACES = (
    ("lessons", "recipe", "recipe = converted.new"),
    ("attempts", "report -> 'learned'", "report = jsonb_set(report, '{learned}', converted.new)"),
)


def upgrade() -> None:
    connection = op.get_bind()
    for table, place, assignment in _PLACES:
        connection.execute(text("CREATE TEMPORARY TABLE converted (old jsonb, new jsonb)"))
        stored = text(f"SELECT DISTINCT {place} FROM {table} WHERE {place} -> 'environment' <> '{{}}'")
        for recipe in connection.scalars(stored).all():
            values = {"old": json.dumps(recipe), "new": json.dumps(_converted(recipe))}
            connection.execute(
                text("INSERT INTO converted VALUES (CAST(:old AS jsonb), CAST(:new AS jsonb))"), values
            )
        connection.execute(
            text(f"UPDATE {table} SET {assignment} FROM converted WHERE {place} = converted.old")
        )
        connection.execute(text("DROP TABLE converted"))


def _converted(recipe: dict[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    environment = {}
    for variable, value in recipe["environment"].items():
        if variable in _FLAGS:
            options[_FLAGS[variable]] = [value]
        elif variable in _FOLDERS:
            options[_FOLDERS[variable]] = value.split(":")
        elif (variable, value) in _SWITCHES:
            name, setting = _SWITCHES[variable, value]
            options[name] = setting
        else:
            environment[variable] = value
    return recipe | {"environment": environment, "options": options}
