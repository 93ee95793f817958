"""Protocol messages between a slave and its worker, over a socket pair."""

import socket
import struct

from wheelfarm_common import messages

_SIZES = struct.Struct("=ii")


class Pipe:
    def __init__(self, end: socket.socket) -> None:
        self._end = end

    def fileno(self) -> int:
        return self._end.fileno()

    def send(self, message: messages.SlaveMessage | messages.MasterMessage) -> None:
        frames = messages.encode(message)
        sizes = _SIZES.pack(len(frames[0]), len(frames[1]) if len(frames) == 2 else -1)
        self._end.sendall(b"".join([sizes, *frames]))

    def receive(self) -> list[bytes]:
        """A message's frames. Raises EOFError once the other side has gone."""
        return [self._read(size) for size in _SIZES.unpack(self._read(_SIZES.size)) if size >= 0]

    def close(self) -> None:
        self._end.close()

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                part = self._end.recv(size - len(data))
            except ConnectionError:
                part = b""
            if not part:
                raise EOFError
            data += part
        return data
