"""Sending one attempt's log, wheels and result, from wherever the master says that it has got to."""

import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from wheelfarm_common.protocol import messages

_CHUNKS_IN_FLIGHT = messages.WINDOW_BYTES // messages.CHUNK_BYTES
_SMALLEST_CHUNK = 4096
_FIRST_CHUNK = 16384
# On a crawling link, chunks shrink until heartbeats get through between them.
_SLOW_SECONDS = 1


class Stream:
    """A file on its way to the master. It sends nothing until it has heard an offset."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._chunk_bytes = _FIRST_CHUNK
        self._in_flight: deque[tuple[int, float]] = deque()
        self._sent: int | None = None
        self.stored: int | None = None

    def acknowledge(self, offset: int) -> None:
        self.stored = offset
        self._sent = max(self._sent or 0, offset)
        while self._in_flight and self._in_flight[0][0] <= offset:
            slow = time.monotonic() - self._in_flight.popleft()[1] > _SLOW_SECONDS
            wanted = self._chunk_bytes // 2 if slow else self._chunk_bytes * 9 // 8
            self._chunk_bytes = min(max(wanted, _SMALLEST_CHUNK), messages.CHUNK_BYTES)

    def chunks(self) -> Iterator[tuple[int, bytes]]:
        if self._sent is None or len(self._in_flight) >= _CHUNKS_IN_FLIGHT:
            return
        with self._path.open("rb", buffering=0) as file:
            file.seek(self._sent)
            while len(self._in_flight) < _CHUNKS_IN_FLIGHT and (data := file.read(self._chunk_bytes)):
                yield self._sent, data
                self._sent += len(data)
                self._in_flight.append((self._sent, time.monotonic()))


class Delivery:
    """The state of one connection. After a break, start a new one."""

    def __init__(self, attempt: int, log: Path, output: Path) -> None:
        self._attempt = attempt
        self._output = output
        self.log = Stream(log)
        self.wheels: dict[str, Stream] = {}
        self._ended = False

    def due(self, ending: messages.Finish | messages.HandBack | None) -> Iterator[messages.AttemptMessage]:
        """What can be sent now. `ending` is None while the build runs."""
        if self._ended:
            return
        for offset, data in self.log.chunks():
            yield messages.LogChunk(self._attempt, offset, data)
        if isinstance(ending, messages.Finish):
            for wheel in ending.report.wheels:
                if wheel.sha256 not in self.wheels:
                    self.wheels[wheel.sha256] = Stream(self._output / wheel.filename)
                    yield messages.Offer(self._attempt, wheel.sha256, wheel.size)
                for offset, data in self.wheels[wheel.sha256].chunks():
                    yield messages.WheelChunk(self._attempt, wheel.sha256, offset, data)
                if self.wheels[wheel.sha256].stored != wheel.size:
                    return
            if self.log.stored is None or self.log.stored < ending.log_size:
                return
        if ending:
            self._ended = True
            yield ending
