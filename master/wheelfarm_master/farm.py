"""A farm as every operation sees it: its settings, its database and its files."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Engine

from wheelfarm_common.model.errors import UsageError
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.connections import open_database
from wheelfarm_master.storage.blobs import FolderBlobs
from wheelfarm_master.storage.logs import FolderLogs, LogStore


@dataclass(frozen=True)
class Farm:
    settings: Settings
    database: Engine
    files: FolderBlobs
    logs: LogStore


@contextlib.contextmanager
def open_farm(settings: Settings) -> Iterator[Farm]:
    files = FolderBlobs(settings.home)
    try:
        files.spool.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Can't use {settings.home} as the farm's home: {error.strerror}",
            "Set WHEELFARM_HOME to a folder that you can write to.",
        ) from None
    with open_database(settings) as database:
        yield Farm(settings, database, files, FolderLogs(settings.home))
