"""The web process: its socket, its HTTP server, and what it tells systemd and the rest of the farm."""

import contextlib
import errno
import gc
import logging
import socket
from collections.abc import Iterator

import uvicorn
from sqlalchemy import Engine
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.system.systemd import notify
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.db.tokens import list_tokens
from wheelfarm_master.farm import Farm
from wheelfarm_master.web.app import open_site
from wheelfarm_master.web.authentication import EXPORT_WARNING, clear_text_warnings
from wheelfarm_master.web.background_tasks import DATABASE_OUTAGES
from wheelfarm_master.web.tls import Certificate
from wheelfarm_master.web.uploads import MAX_UPLOAD_BYTES, UPLOAD_PATH

MAX_REQUEST_BYTES = 64 * 1024


class BoundedProtocol(HttpToolsProtocol):
    """All that arrives between two requests' heads counts against the limit, but for an upload's body."""

    _room = MAX_REQUEST_BYTES

    def data_received(self, data: bytes) -> None:
        # An upload's head may come in one piece with more of its body than there is room for so far.
        if 0 < self._room < len(data) and data.startswith(b"POST "):
            start, data = data[: self._room], data[self._room :]
            self._room = 0
            super().data_received(start)
        self._room -= len(data)
        if self._room >= 0:
            super().data_received(data)
        elif not self.transport.is_closing():
            self.send_400_response(f"A request may have at most {MAX_REQUEST_BYTES} bytes.")

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        is_upload = UPLOAD_PATH.fullmatch(self.scope.get("path", ""))
        self._room = MAX_UPLOAD_BYTES if is_upload else MAX_REQUEST_BYTES

    def on_message_complete(self) -> None:
        self._room = MAX_REQUEST_BYTES
        super().on_message_complete()


_log = logging.getLogger(__name__)
_STATE_KEY = "web"
_TICKS_PER_SECOND = 10


def bind(address: Address) -> socket.socket:
    """A listening socket. Clients that come before the server is ready wait in its backlog."""
    family = socket.AF_INET6 if address.is_ipv6 else socket.AF_INET
    remedy = "with --http HOST:PORT or WHEELFARM_HTTP."
    try:
        return socket.create_server((address.host, address.port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise FarmError(
                f"Can't serve HTTP on {address}: the port is already in use",
                f"Stop the program that has it, or choose another port {remedy}",
            ) from None
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise UsageError(
            f"Can't serve HTTP on {address}: {cause}",
            f"Choose an address of this machine and a port above 1023 {remedy}",
        ) from None


def _warnings(database: Engine, settings: Settings, certificate: Certificate | None) -> Iterator[str]:
    yield from certificate.warnings if certificate else ()
    yield from clear_text_warnings(settings)
    if settings.require_token:
        if settings.export_dir:
            yield EXPORT_WARNING
        with database.connect() as connection:
            if not list_tokens(connection):
                yield "The farm admits nobody yet. Make a token with `wheelfarm token add NAME`."


def serve(farm: Farm, listener: socket.socket, certificate: Certificate | None) -> None:
    """Answer requests until SIGINT or SIGTERM."""
    address = Address(farm.settings.http.host, listener.getsockname()[1])
    scheme = "https" if certificate else "http"
    for warning in _warnings(farm.database, farm.settings, certificate):
        _log.warning("%s", warning)
    with open_site(farm) as site, _advertised(farm.database, f"{scheme}://{address.from_this_machine}/"):
        config = uvicorn.Config(
            site,
            interface="asgi3",
            http=BoundedProtocol,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level=logging.ERROR,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=2,
        )
        config.load()
        config.ssl = certificate.context if certificate else None
        # A large page makes enough objects to start full collections, which needn't walk the program itself.
        gc.freeze()
        _Server(config, f"{scheme}://{address}", certificate).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, url: str, certificate: Certificate | None) -> None:
        super().__init__(config)
        self._url = url
        self._certificate = certificate

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        _log.info("Serving the index at %s/simple/", self._url)
        notify("READY=1")

    async def on_tick(self, counter: int) -> bool:
        # The watchdog asks whether the loop turns. A database outage is no reason to be restarted.
        if counter % _TICKS_PER_SECOND == 0:
            notify("WATCHDOG=1")
            if self._certificate:
                self._certificate.reload_if_changed()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        notify("STOPPING=1")
        # Cutting off a download or a live log is part of stopping, and no error.
        logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: object) -> None:
        """Stop cleanly. Uvicorn would raise the signal again, which systemd counts as a failure."""
        self.force_exit = self.should_exit
        self.should_exit = True


@contextlib.contextmanager
def _advertised(database: Engine, url: str) -> Iterator[None]:
    """Keep this process's address where commands can find it and show it."""
    with database.begin() as connection:
        write_state(connection, _STATE_KEY, {"url": url})
    try:
        yield
    finally:
        with contextlib.suppress(*DATABASE_OUTAGES), database.begin() as connection:
            if read_state(connection, _STATE_KEY) == {"url": url}:
                write_state(connection, _STATE_KEY, None)
