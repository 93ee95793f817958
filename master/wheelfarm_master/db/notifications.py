"""How the farm's processes wake one another: Postgres notifications, sent when a transaction commits."""

import contextlib
import select
import threading
from collections.abc import Callable
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, Engine, func

from wheelfarm_master.db.connections import DRIVER_OUTAGES


class Channel(StrEnum):
    QUEUE = "wheelfarm_queue"
    """There are new jobs to claim."""
    CONTROL = "wheelfarm_control"
    """An operator changed a slave, or ended a running attempt."""
    PROJECT = "wheelfarm_project"
    """A project's index page has changed. The payload is its name."""


def announce(connection: Connection, channel: Channel, payload: str = "") -> None:
    connection.execute(func.pg_notify(channel.value, payload).select())


class Listener:
    """A thread that calls `on_event(channel, payload)` for each notification.

    Whenever it has connected, it reports a payload of None on every channel: anything may have changed.
    """

    def __init__(
        self, engine: Engine, channels: list[Channel], on_event: Callable[[Channel, str | None], object]
    ) -> None:
        self._engine = engine
        self._channels = channels
        self._on_event = on_event
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="listener", daemon=True)

    def __enter__(self) -> "Listener":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(2)

    def _run(self) -> None:
        while not self._stopping.is_set():
            with contextlib.suppress(*DRIVER_OUTAGES), contextlib.closing(detached(self._engine)) as link:
                self._listen(link)
            self._stopping.wait(0.5)

    def _listen(self, link: Any) -> None:
        for channel in self._channels:
            link.cursor().execute(f"LISTEN {channel}")
        for channel in self._channels:
            self._on_event(channel, None)
        poller = select.poll()
        poller.register(link, select.POLLIN)
        while not self._stopping.is_set():
            link.poll()
            events = dict.fromkeys((note.channel, note.payload) for note in link.notifies)
            link.notifies.clear()
            for name, payload in events:
                self._on_event(Channel(name), payload)
            poller.poll(100)


def detached(engine: Engine) -> Any:
    """A driver connection outside the pool, in autocommit, for state that belongs to a connection."""
    pooled = engine.raw_connection()
    link: Any = pooled.driver_connection
    pooled.detach()
    link.rollback()
    link.autocommit = True
    return link
