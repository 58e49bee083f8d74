"""An agent's stream as lines of JSON on the HTTP port, which is quicker on the same host.

The first line is `{"token": ...}`, answered by `{}` or a problem. No HTTP request starts that
way, so no web page can send it. Every later line, in either direction, is a frame.
"""

import asyncio
from typing import Any

from msgspec import Struct, json
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from outlay_sidecar.api.access import Access
from outlay_sidecar.api.stream import MAX_FRAME_BYTES, Stream
from outlay_sidecar.schema.messages import Rejected
from outlay_sidecar.service.core import Service
from outlay_sidecar.service.dispatch import PROBLEMS, problem_for

_GREETING_S = 10
_MAX_GREETING_BYTES = 4096


class _Greeting(Struct):
    token: str = ""


class LineProtocol(asyncio.Protocol):
    """Gets every new connection. If its first byte is not `{`, it is handed over to HTTP."""

    def __init__(self, service: Service, access: Access, **for_http: Any) -> None:
        self._service, self._access, self._for_http = service, access, for_http
        self._server: ServerState = for_http["server_state"]
        self._stream: Stream | None = None
        self._partial = bytearray()
        self._writable: asyncio.Future[None] | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._server.connections.add(self)  # type: ignore[arg-type]
        self._deadline = asyncio.get_running_loop().call_later(_GREETING_S, transport.close)

    def connection_lost(self, error: Exception | None) -> None:
        self._deadline.cancel()
        self._server.connections.discard(self)
        self.resume_writing()
        if self._stream and (answering := self._stream.answering):
            # uvicorn waits for these tasks when it shuts down.
            self._server.tasks.add(answering)
            answering.add_done_callback(self._server.tasks.discard)
        self._stream = None

    def shutdown(self) -> None:
        """Answers before closing, or an agent could be charged for a hold it never heard of."""
        if self._stream and (answering := self._stream.answering):
            answering.add_done_callback(lambda _: self._transport.close())
            self._transport.pause_reading()
        else:
            self._transport.close()

    def pause_writing(self) -> None:
        self._writable = asyncio.get_running_loop().create_future()

    def resume_writing(self) -> None:
        if self._writable:
            self._writable.set_result(None)
            self._writable = None

    def data_received(self, data: bytes) -> None:
        if not (self._stream or self._partial or data.startswith(b"{")):
            self._hand_over_to_http(data)
            return
        *lines, rest = data.split(b"\n")
        if lines and self._partial:
            lines[0], self._partial = bytes(self._partial + lines[0]), bytearray()
        self._partial += rest
        try:
            for line in lines:
                self._take(line)
            if len(self._partial) > (MAX_FRAME_BYTES if self._stream else _MAX_GREETING_BYTES):
                raise Rejected("too_large", "The line is too long.")
        except PROBLEMS as error:
            self._transport.write(json.encode(problem_for(error)) + b"\n")
            self._transport.close()

    def _take(self, line: bytes) -> None:
        if self._stream is None:
            self._access.require_token("agent", json.decode(line, type=_Greeting).token.encode())
            self._deadline.cancel()
            self._stream = Stream(self._service, self._send, self._close)
            self._transport.write(b"{}\n")
        elif self._stream.take(line) and self._stream.answering and self._transport.is_reading():
            self._transport.pause_reading()
            self._stream.answering.add_done_callback(self._read_again)

    def _read_again(self, _: object) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading()

    async def _send(self, frame: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(frame + b"\n")
        if self._writable:
            await self._writable

    async def _close(self) -> None:
        self._transport.close()

    def _hand_over_to_http(self, data: bytes) -> None:
        self.connection_lost(None)
        http = HttpToolsProtocol(**self._for_http)
        self._transport.set_protocol(http)
        http.connection_made(self._transport)
        http.data_received(data)
