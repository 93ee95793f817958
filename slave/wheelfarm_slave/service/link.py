"""The connection to the master. Any trouble is met with a new socket, so nothing stale is ever sent."""

import contextlib
import itertools
import logging
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import zmq

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.errors import FarmError, ProtocolError, UsageError
from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.enrolment import SlaveConfig

log = logging.getLogger(__name__)

_TROUBLES = {
    zmq.EVENT_CONNECT_RETRIED: "nothing answers there",
    zmq.EVENT_DISCONNECTED: "the connection closed",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "the handshake failed; check that master_key is this farm's",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "the handshake failed; check that this is the master's port",
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "it does not know this slave's key",
}
# The master learns of a key a moment after `enroll` returns, so the first rejections prove nothing.
_MAX_REJECTIONS = 30
_GREETING_SECONDS = 10


class Link:
    def __init__(self, config: SlaveConfig, hello: Callable[[], messages.Hello]) -> None:
        self._config = config
        self._hello = hello
        self._context: zmq.Context[Any] = zmq.Context()
        self._masters = itertools.cycle([Address.parse(master) for master in config.masters])
        self._master = next(self._masters)
        self.sockets: list[zmq.Socket[bytes]] = []
        """The connection and its monitor, or nothing between two tries."""
        self.is_up = False
        self.lease = 60.0
        self._deadline = 0.0
        self._failures = 0
        self._rejections = 0
        self._said: set[str] = set()

    def send(self, message: messages.SlaveMessage) -> None:
        """Dropped while the link is down. The next welcome is the cue to send again what matters."""
        if self.is_up:
            self._put(message)

    def _put(self, message: messages.SlaveMessage) -> None:
        # A socket that was rejected takes nothing more, and its monitor is about to say so.
        with contextlib.suppress(zmq.Again):
            self.sockets[0].send_multipart(messages.encode(message), zmq.DONTWAIT, copy=False)

    def receive(self) -> Iterator[messages.MasterMessage]:
        """Keep the link up, and yield what has come. Never waits."""
        if not self.sockets and time.monotonic() >= self._deadline:
            self._connect()
        while self.sockets and self.sockets[0].poll(0):
            if message := self._read():
                yield message
        if self.sockets and self.sockets[1].poll(0):
            event = int.from_bytes(self.sockets[1].recv_multipart()[0][:2], sys.byteorder)
            self._rejections += event == zmq.EVENT_HANDSHAKE_FAILED_AUTH
            if self._rejections >= _MAX_REJECTIONS:
                raise FarmError(
                    f"The master at {self._master} refuses this slave's key: it is unknown or revoked",
                    "Enroll the slave again with `wheelfarm enroll`.",
                )
            self._drop(_TROUBLES[event])  # type: ignore[index]
        if self.sockets and time.monotonic() >= self._deadline:
            self._drop("it has fallen silent")

    def close(self) -> None:
        self._context.destroy(linger=500 if self.is_up else 0)

    def _connect(self) -> None:
        socket = self._context.socket(zmq.DEALER)
        try:
            socket.curve_serverkey = self._config.master_key.encode()
            socket.curve_publickey = self._config.public_key.encode()
            socket.curve_secretkey = self._config.secret_key.encode()
        except zmq.ZMQError:
            raise UsageError("A key in the config is damaged", "Enroll the slave again.") from None
        socket.maxmsgsize = messages.MAX_FRAME_BYTES + 64
        socket.ipv6 = self._master.is_ipv6
        # The windows of logs and uploads bound what is queued.
        socket.sndhwm = 0
        self.sockets = [socket, socket.get_monitor_socket(sum(_TROUBLES))]
        try:
            socket.connect(f"tcp://{self._master}")
        except zmq.ZMQError as error:
            raise UsageError(f"Can't connect to {self._master}: {error}", "Correct `masters`.") from None
        self._put(self._hello())
        self._deadline = time.monotonic() + min(_GREETING_SECONDS, max(self.lease / 3, 1))

    def _read(self) -> messages.MasterMessage | None:
        try:
            message = messages.parse_master_message(self.sockets[0].recv_multipart())
        except ProtocolError as error:
            self._drop(f"{error}; if this goes on, upgrade wheelfarm on the slave")
            return None
        if isinstance(message, messages.Refusal):
            if message.final:
                raise FarmError(f"The master refused this slave. {message.cause}")
            self._drop(message.cause)
            return None
        if isinstance(message, messages.Welcome):
            self.is_up, self.lease = True, message.lease
            self._failures = self._rejections = 0
            self._said.clear()
            log.info("Connected to the master at %s, as %s", self._master, message.name)
        # Half a lease leaves time to reach a standby before the attempts are lost.
        self._deadline = time.monotonic() + self.lease / 2
        return message

    def _drop(self, why: str) -> None:
        complaint = f"No link to the master at {self._master}: {why}. Trying again."
        if complaint not in self._said:
            self._said.add(complaint)
            log.warning("%s", complaint)
        self.sockets[0].disable_monitor()
        for socket in self.sockets:
            socket.close(linger=0)
        self.sockets, self.is_up = [], False
        self._failures += 1
        self._master = next(self._masters)
        self._deadline = time.monotonic() + (0.2 if self._failures < 50 else min(2, self.lease / 10))
