"""The master's socket: a ROUTER that admits only enrolled CURVE keys."""

import asyncio
import errno
import socket
from collections.abc import Callable

import zmq
from zmq.utils import z85

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.protocol.messages import MAX_FRAME_BYTES, MasterMessage, encode
from wheelfarm_master.queue.slaves import KeyPair

_ZAP_ENDPOINT = "inproc://zeromq.zap.01"
_MESSAGES_PER_TURN = 32


@frozen
class Envelope:
    route: bytes
    """Chosen by the peer, so it says only where a reply goes."""
    key: str
    """The public key that the peer proved to hold."""
    frames: list[bytes]


class Channel:
    """Plain sockets on the loop's readers: pyzmq's futures would cost a tenth of the master's time."""

    def __init__(
        self, keys: KeyPair, admits: Callable[[str], bool], deliver: Callable[[Envelope], None]
    ) -> None:
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._will_read = False
        self._admits = admits
        self._context = zmq.Context()
        # CURVE without a handler admits anyone, so the handler comes first.
        self._gate = self._context.socket(zmq.REP)
        self._gate.bind(_ZAP_ENDPOINT)
        self._socket = self._context.socket(zmq.ROUTER)
        for option, value in {
            zmq.CURVE_SERVER: 1,
            zmq.CURVE_SECRETKEY: keys.secret.encode(),
            zmq.ZAP_DOMAIN: b"wheelfarm",
            zmq.ROUTER_MANDATORY: 1,
            # CURVE wraps each frame in a few dozen bytes.
            zmq.MAXMSGSIZE: MAX_FRAME_BYTES + 64,
            zmq.RCVHWM: 64,
            zmq.SNDHWM: 1024,
            zmq.BACKLOG: 1024,
            zmq.TCP_KEEPALIVE: 1,
            zmq.TCP_KEEPALIVE_IDLE: 60,
            zmq.TCP_KEEPALIVE_INTVL: 15,
        }.items():
            self._socket.setsockopt(option, value)  # type: ignore[arg-type]
        self._loop.add_reader(self._gate.fileno(), self._authenticate)
        self._loop.add_reader(self._socket.fileno(), self._read)
        self._authenticate()

    def bind(self, address: Address) -> Address:
        """Listen, and return the address with the port that was taken."""
        try:
            numeric = str(socket.getaddrinfo(address.host, None, _family(address))[0][4][0])
            self._socket.setsockopt(zmq.IPV6, address.is_ipv6)
            self._socket.bind(f"tcp://{Address(numeric, address.port)}")
        except (zmq.ZMQError, OSError, UnicodeError) as error:
            in_use = getattr(error, "errno", None) == errno.EADDRINUSE
            cause = "the port is in use" if in_use else getattr(error, "strerror", str(error))
            raise FarmError(
                f"Can't listen for slaves on {address}: {cause}", "Choose another address with --listen."
            ) from None
        self._read_soon()
        port = self._socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
        return Address(address.host, int(port))

    def send(self, route: bytes, message: MasterMessage) -> bool:
        """Never waits. False when the peer has gone, or has stopped reading."""
        if self._socket.closed:
            return False
        # A send can swallow the wake-up for a message that has come meanwhile.
        self._read_soon()
        try:
            self._socket.send_multipart([route, *encode(message)], zmq.DONTWAIT)
        except zmq.ZMQError:
            return False
        return True

    def close(self) -> None:
        for each in (self._gate, self._socket):
            self._loop.remove_reader(each.fileno())
        self._context.destroy(linger=200)

    def _authenticate(self) -> None:
        """Answer ZeroMQ's question at each handshake: may this key come in?"""
        while self._gate.poll(0):
            version, request, _domain, _peer, _route, mechanism, *proof = self._gate.recv_multipart()
            key = z85.encode(proof[0]) if mechanism == b"CURVE" else b""
            answer = [b"200", b"OK", key] if self._admits(key.decode()) else [b"400", b"Unknown key", b""]
            self._gate.send_multipart([version, request, *answer, b""])

    def _read_soon(self) -> None:
        if not self._will_read:
            self._will_read = True
            self._loop.call_soon(self._read)

    def _read(self) -> None:
        """ZeroMQ signals only a change, so this goes on until nothing is left, letting others in between."""
        self._will_read = False
        if self._socket.closed:
            return
        for _ in range(_MESSAGES_PER_TURN):
            try:
                route, *frames = self._socket.recv_multipart(zmq.DONTWAIT, copy=False)
            except zmq.Again:
                return
            self._read_soon()
            key = str(frames[0].get("User-Id"))
            self._deliver(Envelope(route.bytes, key, [frame.bytes for frame in frames[:3]]))


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET6 if address.is_ipv6 else socket.AF_INET
