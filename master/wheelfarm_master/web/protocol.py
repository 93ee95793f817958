"""HTTP with a limit on a request's size, which uvicorn's fast parser lacks."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_REQUEST_BYTES = 64 * 1024


class BoundedProtocol(HttpToolsProtocol):
    """No route takes a body, so all that arrives between two requests' heads counts against the limit."""

    _received = 0

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._received <= MAX_REQUEST_BYTES:
            super().data_received(data)
        elif not self.transport.is_closing():
            self.send_400_response(f"A request may have at most {MAX_REQUEST_BYTES} bytes.")

    def on_headers_complete(self) -> None:
        self._received = 0
        super().on_headers_complete()
