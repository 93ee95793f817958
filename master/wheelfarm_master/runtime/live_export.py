"""Keeping the export current while the master runs."""

import logging
import threading
from collections.abc import Iterator

from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.db.notifications import Channel, Listener
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.export import Export, Part
from wheelfarm_master.index.pacing import Pace

_log = logging.getLogger(__name__)
_IDLE_SECONDS = 0.2
_RETRY_SECONDS = 2.0


def keep_export_current(farm: Farm, stopping: threading.Event) -> None:
    """Rewrite each project's pages as it changes, until `stopping` is set.

    Announcements are lost while nobody listens. So at the start, and after every outage or error, the
    whole export is compared with the database, a part at a time, behind whatever is announced meanwhile.
    """
    if farm.settings.export_dir is None:
        return
    exporter = _Exporter(
        Export(farm.settings.export_dir, farm.database, farm.files, farm.settings, thorough=False)
    )
    complaint = None
    with Listener(farm.database, [Channel.PROJECT], exporter.hear):
        while not stopping.is_set():
            try:
                if not exporter.step():
                    complaint = None
                    exporter.woken.wait(_IDLE_SECONDS)
            except Exception as error:
                if complaint != (complaint := type(error)):
                    cause = getattr(error, "orig", error)
                    is_bug = not isinstance(error, (*OUTAGES, OSError, FarmError))
                    _log.warning("The export is behind, and will catch up: %s", cause, exc_info=is_bug)
                exporter.hear(Channel.PROJECT, None)
                stopping.wait(_RETRY_SECONDS)


class _Exporter:
    def __init__(self, export: Export) -> None:
        self._export = export
        self._lock = threading.Lock()
        self._announced: set[str | None] = set()
        self._sweep: Iterator[Part] = iter(())
        self._roots_are_stale = False
        self._roots_pace = Pace()
        self.woken = threading.Event()

    def hear(self, _channel: Channel, name: str | None) -> None:
        """Note a changed project. None stands for all of them."""
        with self._lock:
            self._announced.add(name)
            self.woken.set()

    def step(self) -> bool:
        """Do what is most urgent, and say whether there was anything to do."""
        with self._lock:
            announced, self._announced = self._announced, set()
            self.woken.clear()
        if None in announced:
            self._export.claim()
            self._sweep = self._export.parts()
        for name in filter(None, announced):
            self._roots_are_stale |= self._export.mend(self._export.project(name)) > 0
        if self._roots_are_stale and self._roots_pace.is_due:
            with self._roots_pace.working():
                self._export.mend(self._export.roots)
            self._roots_are_stale = False
        if part := next(self._sweep, None):
            self._export.mend(part)
        return bool(announced or part)
