"""`/v1/stream`: an agent's stream over a WebSocket."""

from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from outlay_sidecar.api.stream import Stream
from outlay_sidecar.service.core import Engine
from outlay_sidecar.service.dispatch import UNREADABLE

_INVALID_FRAME, _INTERNAL_ERROR = 1007, 1011


async def serve_websocket(engine: Engine, socket: WebSocket) -> None:
    def is_open() -> bool:
        return socket.client_state == socket.application_state == WebSocketState.CONNECTED

    async def send(frame: bytes) -> None:
        with suppress(WebSocketDisconnect):
            if is_open():
                await socket.send_bytes(frame)

    async def close(code: int = _INTERNAL_ERROR, reason: str = "") -> None:
        with suppress(WebSocketDisconnect):
            if is_open():
                await socket.close(code, reason)

    await socket.accept()
    stream = Stream(engine, send, close)
    try:
        while (event := await socket.receive())["type"] == "websocket.receive":
            if stream.take(event.get("bytes") or event.get("text") or b"") and stream.answering:
                await stream.answering
    except UNREADABLE as error:
        await close(_INVALID_FRAME, ascii(str(error))[:100])
    if stream.answering:
        await stream.answering
