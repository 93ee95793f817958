"""The master's socket: a ROUTER that admits only enrolled CURVE keys."""

import errno
import socket
from collections.abc import Callable
from dataclasses import dataclass

import zmq
import zmq.asyncio
from zmq.utils import z85

from wheelfarm_common.addresses import Address
from wheelfarm_common.errors import FarmError
from wheelfarm_common.messages import MAX_FRAME_BYTES, MasterMessage, encode
from wheelfarm_master.slaves import KeyPair

_ZAP_ENDPOINT = "inproc://zeromq.zap.01"


@dataclass(frozen=True)
class Envelope:
    route: bytes
    """Chosen by the peer, so it says only where a reply goes."""
    key: str
    """The public key that the peer proved to hold."""
    frames: list[bytes]


class Channel:
    def __init__(self, keys: KeyPair, admits: Callable[[str], bool]) -> None:
        self._admits = admits
        self._context = zmq.asyncio.Context()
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
        port = self._socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
        return Address(address.host, int(port))

    async def keep_gate(self) -> None:
        """Answer ZeroMQ's question at each handshake: may this key come in?"""
        while True:
            version, request, _domain, _peer, _route, mechanism, *proof = await self._gate.recv_multipart()
            key = z85.encode(proof[0]) if mechanism == b"CURVE" else b""
            verdict = [b"200", b"OK", key] if self._admits(key.decode()) else [b"400", b"Unknown key", b""]
            await self._gate.send_multipart([version, request, *verdict, b""])

    async def receive(self) -> Envelope:
        route, *frames = await self._socket.recv_multipart(copy=False)
        key = str(frames[0].get("User-Id"))
        return Envelope(route.bytes, key, [frame.bytes for frame in frames[:3]])

    def send(self, route: bytes, message: MasterMessage) -> bool:
        """Never waits. False when the peer has gone, or has stopped reading."""
        sent = self._socket.send_multipart([route, *encode(message)], zmq.DONTWAIT)
        return sent.exception() is None  # type: ignore[attr-defined]

    def close(self) -> None:
        self._context.destroy(linger=200)


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET6 if address.is_ipv6 else socket.AF_INET
