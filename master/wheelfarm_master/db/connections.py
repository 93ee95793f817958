"""Opening the farm's database, private or external, and bringing its schema up to this code's."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psycopg2
from sqlalchemy import Connection, Engine, column, create_engine, event, func, make_url, select, table
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError, ProgrammingError

import wheelfarm_migrations
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.cluster import USER, PrivateCluster
from wheelfarm_master.db.locks import Lock, lock_until_commit

OUTAGES = (OperationalError, InterfaceError, psycopg2.OperationalError, psycopg2.InterfaceError)
"""What a statement raises while the database is away. The same work can be tried again."""

DRIVER_OUTAGES = (*OUTAGES, psycopg2.DatabaseError, FarmError)
"""The same for a driver connection outside the pool, from its making on."""

_PASSWORD = re.compile(r"password\s*=", re.IGNORECASE)

_ENGINE_OPTIONS: dict[str, Any] = {
    "pool_size": 8,
    "max_overflow": 16,
    "pool_use_lifo": True,
    "hide_parameters": True,
    "use_native_hstore": False,
}
_CONNECTION_DEFAULTS = {
    "connect_timeout": "10",
    "application_name": "wheelfarm",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}
"""A URL may give other values."""

# Compiling a query, or planning a prepared one again, costs more than running it.
_TUNING = {"jit": "off", "plan_cache_mode": "force_generic_plan"}


class DatabaseUnreachableError(FarmError):
    def __init__(self, error: Exception) -> None:
        detail = one_line(without_credentials(str(getattr(error, "orig", error))))
        super().__init__(
            f"Can't use the database: {detail}",
            "Check that PostgreSQL is running and has space, and that WHEELFARM_DATABASE_URL is right.",
        )


@contextlib.contextmanager
def open_database(settings: Settings, before_creating: Callable[[], None] = lambda: None) -> Iterator[Engine]:
    """An engine on a database whose schema is current. `before_creating` may refuse a new private one."""
    with contextlib.ExitStack() as stack:
        if settings.database_url:
            engine = _external(settings.database_url)
        else:
            engine = _private(stack.enter_context(PrivateCluster(settings.home, before_creating)))
        stack.callback(engine.dispose)
        event.listen(engine, "connect", _set_up_session, insert=True)
        event.listen(engine, "handle_error", _name_outage, retval=True)
        try:
            if settings.database_url:
                _refuse_shared_sessions(engine)
            ensure_current(engine, settings)
        except (*OUTAGES, DBAPIError) as error:
            raise DatabaseUnreachableError(error) from None
        yield engine


def _set_up_session(link: Any, _record: object) -> None:
    """By statements, since PgBouncer refuses start-up options. Tuning that the URL's options name stays."""
    options = link.get_dsn_parameters().get("options", "")
    tuning = [f"SET {name} = {value}" for name, value in _TUNING.items() if f"{name}=" not in options]
    # Downloads are counted by the day in UTC.
    link.cursor().execute("; ".join(["SET timezone = 'UTC'", *tuning]))
    link.commit()


def _session_id(connection: Connection) -> int:
    with connection.begin():
        return int(connection.scalar(select(func.pg_backend_pid())) or 0)


def _refuse_shared_sessions(engine: Engine) -> None:
    """A pooler in transaction mode would lose the master's lock, and let two masters work at once."""
    with engine.connect() as first:
        link: Any = first.connection.driver_connection
        session = _session_id(first)
        if session == link.get_backend_pid():
            return  # A pooler would have made that number up.
        # While the second holds a transaction, such a pooler must give one of the two another session.
        with engine.connect() as second:
            is_shared = (
                second.scalar(select(func.pg_backend_pid())) == session or _session_id(first) != session
            )
    if is_shared:
        raise UsageError(
            "The database is behind a pooler that shares its sessions, which would lose the master's lock",
            "Set PgBouncer's pool_mode to session, or connect to PostgreSQL itself.",
        )


def _name_outage(context: ExceptionContext) -> OperationalError | None:
    """The driver reports some broken connections as a bare DatabaseError, which is an outage too."""
    if type(context.original_exception) is not psycopg2.DatabaseError:
        return None
    context.is_disconnect = True
    return OperationalError(None, None, context.original_exception)


def _external(url: str) -> Engine:
    with contextlib.suppress(ArgumentError, ValueError):
        parsed = make_url(url)
        # The driver's errors quote these parts, so none may hold a stray piece of a password.
        quoted = (parsed.username, parsed.host, parsed.database, *map(str, parsed.query.values()))
        if "@" not in (parsed.host or "") and not any(_PASSWORD.search(part or "") for part in quoted):
            arguments = _CONNECTION_DEFAULTS | dict(parsed.query) | {"client_encoding": "utf8"}
            return create_engine(parsed.set(query=arguments), **_ENGINE_OPTIONS)
    raise UsageError(
        "WHEELFARM_DATABASE_URL is malformed",
        "Write it as postgresql://user:password@host:5432/wheelfarm, with %40 for an @ in the password.",
    )


def _private(cluster: PrivateCluster) -> Engine:
    engine = create_engine(
        "postgresql+psycopg2://?client_encoding=utf8", connect_args=_CONNECTION_DEFAULTS, **_ENGINE_OPTIONS
    )
    location: dict[str, Any] = {"host": cluster.host, "port": 5432, "user": USER, "dbname": "postgres"}

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: object, _record: object, _arguments: object, options: dict[str, Any]) -> Any:
        try:
            return psycopg2.connect(**options | location)
        except psycopg2.OperationalError:
            cluster.revive()
            return psycopg2.connect(**options | location)

    return engine


def known_revisions() -> list[str]:
    """Each migration's file starts with its revision, which spares most commands from loading Alembic."""
    names = (file.name for file in Path(wheelfarm_migrations.__file__).with_name("versions").iterdir())
    return sorted(name.partition("_")[0] for name in names if name[0].isdigit() and name.endswith(".py"))


def _revision(connection: Connection) -> str | None:
    if connection.scalar(select(func.to_regclass("alembic_version"))) is None:
        return None
    revision: str | None = connection.scalar(select(table("alembic_version", column("version_num"))))
    return revision


def ensure_current(engine: Engine, settings: Settings) -> None:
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
        _upgrade(engine, settings)
    except ProgrammingError as error:
        raise FarmError(
            f"Can't create the farm's tables: {str(error.orig).splitlines()[0]}",
            "Give wheelfarm a database of its own, which its user owns.",
        ) from None


def _upgrade(engine: Engine, settings: Settings) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", "wheelfarm_migrations:")
    with engine.begin() as connection:
        lock_until_commit(connection, Lock.MIGRATION)
        config.attributes.update(connection=connection, settings=settings)
        command.upgrade(config, "head")
