"""Bringing a database's schema up to this code's, and refusing one that is newer."""

from importlib.resources import files

from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import ProgrammingError

from wheelfarm_common.errors import FarmError

_MIGRATION_LOCK = 0x77660001


def known_revisions() -> list[str]:
    """Each migration's file starts with its revision, which spares most commands from loading Alembic."""
    names = (file.name for file in (files("wheelfarm_migrations") / "versions").iterdir())
    return sorted(name.partition("_")[0] for name in names if name[0].isdigit() and name.endswith(".py"))


def _revision(connection: Connection) -> str | None:
    if connection.scalar(text("SELECT to_regclass('alembic_version')")) is None:
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def ensure_current(engine: Engine) -> None:
    known = known_revisions()
    with engine.begin() as connection:
        revision = _revision(connection)
        if revision == known[-1]:
            return
        if revision is not None and revision not in known:
            raise FarmError(
                f"The database is newer than this wheelfarm: its schema is {revision}, not {known[-1]}",
                "Upgrade wheelfarm. Nothing was changed.",
            )
    try:
        _upgrade(engine)
    except ProgrammingError as error:
        raise FarmError(
            f"Can't create the farm's tables: {str(error.orig).splitlines()[0]}",
            "Give wheelfarm a database of its own, which its user owns.",
        ) from None


def _upgrade(engine: Engine) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", "wheelfarm_migrations:")
    with engine.begin() as connection:
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
