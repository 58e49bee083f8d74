"""An agent's stream of messages, over a WebSocket or, in `lines.py`, as lines of JSON.

A frame is a JSON array of messages, each with its `op`. They take effect in the order sent. Their
replies come in that order too, in arrays: those that arrive together are answered together.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Annotated, Any

from msgspec import Meta, Raw, json
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from outlay.protocol import MAX_FRAME_MESSAGES, MAX_MESSAGE_BYTES
from outlay_sidecar.schema.messages import Message, Problem
from outlay_sidecar.service.core import Service
from outlay_sidecar.service.dispatch import HANDLERS, UNREADABLE, dispatch_in_order, problem_for

log = logging.getLogger("outlay.api")

MAX_FRAME_BYTES = 2 * MAX_MESSAGE_BYTES
_INVALID_FRAME, _INTERNAL_ERROR = 1007, 1011  # WebSocket close codes

_AnyMessage: Any = reduce(or_, HANDLERS)  # the union of their types
_FRAME_LENGTH = Meta(max_length=MAX_FRAME_MESSAGES)
_decode_messages = json.Decoder(Annotated[list[_AnyMessage], _FRAME_LENGTH]).decode
_split_frame = json.Decoder(Annotated[list[Raw], _FRAME_LENGTH]).decode
_decode_message = json.Decoder(_AnyMessage).decode
_encode = json.Encoder().encode


class Stream:
    """`send` takes a frame of replies.

    It must not fail even if the agent has gone, since that agent's last settlements may still be
    waiting their turn.
    """

    def __init__(
        self,
        service: Service,
        send: Callable[[bytes], Awaitable[None]],
        hang_up: Callable[[], Awaitable[None]],
    ) -> None:
        self.answering: asyncio.Task[None] | None = None
        self._service = service
        self._loop = asyncio.get_running_loop()
        self._send, self._hang_up = send, hang_up
        self._inbox: list[Message | Problem] = []
        self._inbox_bytes = 0

    def take(self, frame: bytes | str) -> bool:
        """Queues a frame, and returns whether to stop reading until `answering` is done.

        Raises one of UNREADABLE if the frame is not an array of messages.
        """
        self._inbox += _decode_frame(frame)
        self._inbox_bytes += len(frame)
        self.answering = self.answering or self._loop.create_task(self._answer_all())
        return len(self._inbox) >= MAX_FRAME_MESSAGES or self._inbox_bytes >= MAX_MESSAGE_BYTES

    async def _answer_all(self) -> None:
        try:
            while self._inbox:
                messages, self._inbox, self._inbox_bytes = self._inbox, [], 0
                await self._send(_encode(await dispatch_in_order(self._service, messages)))
        except Exception:
            # The agent matches replies to messages by position, so none may be skipped.
            log.exception("A message could not be answered, so its connection is closed.")
            await self._hang_up()
        finally:
            self.answering = None


def _decode_frame(frame: bytes | str) -> Sequence[Message | Problem]:
    """A message that cannot be read becomes its Problem, and spoils none of the others."""
    try:
        return _decode_messages(frame)
    except UNREADABLE:
        return [_decode_or_problem(each) for each in _split_frame(frame)]


def _decode_or_problem(encoded: Raw) -> Message | Problem:
    try:
        message: Message = _decode_message(encoded)
    except UNREADABLE as error:
        return problem_for(error)
    return message


async def serve_websocket(service: Service, socket: WebSocket) -> None:
    """Carries a stream over `/v1/stream`."""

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
    stream = Stream(service, send, close)
    try:
        while (event := await socket.receive())["type"] == "websocket.receive":
            if stream.take(event.get("bytes") or event.get("text") or b"") and stream.answering:
                await stream.answering
    except UNREADABLE as error:
        await close(_INVALID_FRAME, ascii(str(error))[:100])
    if stream.answering:
        await stream.answering
