"""A farm as every operation sees it: its settings, its database and its files."""

import contextlib
from collections.abc import Iterator

from sqlalchemy import Engine

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.system.host import refuse_root_in_a_users_home
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.connections import open_database
from wheelfarm_master.storage.blobs import FOLDER, BlobStore
from wheelfarm_master.storage.choice import describe_store, is_used, open_stores, require_store
from wheelfarm_master.storage.logs import LogStore
from wheelfarm_master.storage.shared_files import sync_home


@frozen
class Farm:
    settings: Settings
    database: Engine
    files: BlobStore
    logs: LogStore


@contextlib.contextmanager
def open_farm(settings: Settings) -> Iterator[Farm]:
    url = settings.store_url or FOLDER
    with open_home(settings) as database:
        require_store(database, url, settings.home)
        if url != FOLDER:
            sync_home(database, settings.home)
        yield Farm(settings, database, *open_stores(url, settings.home, database))


def open_home(settings: Settings) -> contextlib.AbstractContextManager[Engine]:
    """The database alone, whichever store it has on record."""
    refuse_root_in_a_users_home(settings.home)
    try:
        (settings.home / "spool").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Can't use {settings.home} as the farm's home: {error.strerror}",
            "Set WHEELFARM_HOME to a folder that you can write to.",
        ) from None
    return open_database(settings, lambda: _refuse_fresh_start(settings))


def _refuse_fresh_start(settings: Settings) -> None:
    """An empty database would forget which filenames were published, and give them to other bytes."""
    for url in filter(None, (FOLDER, settings.store_url)):
        if is_used(url, settings.home):
            afresh = "move files/ and logs/ out of the home" if url == FOLDER else "choose another prefix"
            raise FarmError(
                f"There are wheels or logs in {describe_store(url)}, but the farm's database, "
                f"{settings.home / 'postgres'}, is gone",
                "Restore that folder from a backup, or set WHEELFARM_DATABASE_URL if this farm uses a "
                f"server. To start afresh, {afresh}.",
            )
