"""`/v1/stream`: agents' messages over one WebSocket.

A frame is a JSON array of messages, each with its `op`. They take effect in the order sent. Their
replies come in that order too, in arrays: those that arrive together are answered together.
"""

import asyncio
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Raw, Struct, json
from starlette.websockets import WebSocket, WebSocketDisconnect

from outlay.protocol import MAX_FRAME_MESSAGES, MAX_MESSAGE_BYTES
from outlay_sidecar.messages import AgentMessage
from outlay_sidecar.service.dispatch import UNREADABLE, dispatch, invalid
from outlay_sidecar.service.engine import Engine

_INVALID_FRAME = 1007

_decode_frame = json.Decoder(Annotated[list[Raw], Meta(max_length=MAX_FRAME_MESSAGES)]).decode
_decode_message = json.Decoder(AgentMessage).decode
_encode = json.Encoder().encode


class Stream:
    def __init__(self, engine: Engine, socket: WebSocket) -> None:
        self._engine = engine
        self._socket = socket
        self._inbox: list[Raw] = []
        self._inbox_bytes = 0
        self._answering: asyncio.Task[None] | None = None
        self._is_heard = True

    async def serve(self) -> None:
        await self._socket.accept()
        complaint = await self._read()
        # An agent that has exited may have left settlements behind.
        if self._answering:
            await self._answering
        if complaint and self._is_heard:
            with suppress(WebSocketDisconnect):
                await self._socket.close(_INVALID_FRAME, ascii(complaint)[:100])

    async def _read(self) -> str | None:
        while (event := await self._socket.receive())["type"] == "websocket.receive":
            frame = event.get("bytes") or event.get("text") or b""
            try:
                self._inbox += _decode_frame(frame)
            except UNREADABLE as error:
                return str(error)
            self._inbox_bytes += len(frame)
            self._answering = self._answering or asyncio.create_task(self._answer_all())
            if len(self._inbox) >= MAX_FRAME_MESSAGES or self._inbox_bytes >= MAX_MESSAGE_BYTES:
                await self._answering
        self._is_heard = False
        return None

    async def _answer_all(self) -> None:
        while self._inbox:
            messages, self._inbox, self._inbox_bytes = self._inbox, [], 0
            replies = await self._answer_together(messages)
            try:
                if self._is_heard:
                    await self._socket.send_bytes(_encode(replies))
            except WebSocketDisconnect:
                self._is_heard = False
        self._answering = None

    async def _answer_together(self, encoded: list[Raw]) -> list[Struct]:
        """Tasks start in order, and each message reaches the ledger in its task's first step."""
        tasks: list[asyncio.Task[Struct]] = []
        under_way: set[str] = set()
        for each in encoded:
            try:
                message = _decode_message(each)
            except UNREADABLE as error:
                tasks.append(asyncio.create_task(_complain(error)))
                continue
            if call_id := getattr(message, "id", None):
                if call_id in under_way:  # a settlement needs the answer to its own reservation
                    await asyncio.wait(tasks)
                    under_way.clear()
                under_way.add(call_id)
            tasks.append(asyncio.create_task(dispatch(self._engine, message)))
        return [await task for task in tasks]


async def _complain(error: Exception) -> Struct:
    return invalid(error)
