"""An agent's stream of messages, over a WebSocket or, in `lines.py`, as lines of JSON.

A frame is a JSON object of messages by their ids, and each reply comes under its message's id. It
may also be an array, whose replies come in arrays. Messages take effect in the order sent, and
those that arrive together are answered together.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Raw, Struct, json
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from outlay.protocol import MAX_FRAME_MESSAGES, MAX_MESSAGE_BYTES
from outlay_sidecar.schema.messages import Message, Problem
from outlay_sidecar.service.core import Service
from outlay_sidecar.service.dispatch import HANDLERS, UNREADABLE, dispatch_in_order, problem_for

log = logging.getLogger("outlay.api")

T = TypeVar("T")

MAX_FRAME_BYTES = 2 * MAX_MESSAGE_BYTES
_INVALID_FRAME, _INTERNAL_ERROR = 1007, 1011  # WebSocket close codes

_AnyMessage: Any = reduce(or_, HANDLERS)  # the union of their types
_FRAME_LENGTH = Meta(max_length=MAX_FRAME_MESSAGES)


def _frame_decoder(item: Any) -> Callable[[bytes | str], Any]:
    return json.Decoder(
        Annotated[dict[str, item], _FRAME_LENGTH] | Annotated[list[item], _FRAME_LENGTH]
    ).decode


_decode_messages = _frame_decoder(_AnyMessage)
_split_frame = _frame_decoder(Raw)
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
        self._ids: list[str | None] = []  # of those messages
        self._inbox_bytes = 0

    def take(self, frame: bytes | str) -> bool:
        """Queues a frame, and returns whether to stop reading until `answering` is done.

        Raises one of UNREADABLE if the frame is not an object or an array.
        """
        ids, messages = _decode_frame(frame)
        self._ids += ids
        self._inbox += messages
        self._inbox_bytes += len(frame)
        self.answering = self.answering or self._loop.create_task(self._answer_all())
        return len(self._inbox) >= MAX_FRAME_MESSAGES or self._inbox_bytes >= MAX_MESSAGE_BYTES

    async def _answer_all(self) -> None:
        try:
            while self._inbox:
                ids, messages = self._ids, self._inbox
                self._ids, self._inbox, self._inbox_bytes = [], [], 0
                replies = await dispatch_in_order(self._service, messages)
                for frame in _frames_of(ids, replies):
                    await self._send(_encode(frame))
        except Exception:
            # The agent then sends again whatever was not answered.
            log.exception("A message could not be answered, so its connection is closed.")
            await self._hang_up()
        finally:
            self.answering = None


def _decode_frame(frame: bytes | str) -> tuple[Iterable[str | None], Iterable[Message | Problem]]:
    """A message that cannot be read becomes its Problem, and spoils none of the others."""
    try:
        return _ids_and_items(_decode_messages(frame))
    except UNREADABLE:
        ids, encoded = _ids_and_items(_split_frame(frame))
        return ids, map(_decode_or_problem, encoded)


def _ids_and_items(frame: dict[str, T] | list[T]) -> tuple[Iterable[str | None], Iterable[T]]:
    return (frame, frame.values()) if isinstance(frame, dict) else ([None] * len(frame), frame)


def _frames_of(ids: list[str | None], replies: list[Struct]) -> Iterable[object]:
    by_id = dict(zip(ids, replies, strict=True))
    if by_id.pop(None, None) is None:
        return (by_id,)
    in_order = [reply for its_id, reply in zip(ids, replies, strict=True) if its_id is None]
    return filter(None, (by_id, in_order))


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
