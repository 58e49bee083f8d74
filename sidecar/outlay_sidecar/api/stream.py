"""`/v1/stream`: agents' messages over one WebSocket.

A frame is a JSON array of messages, each with its `op`. It is answered by an array of replies in
the same order. Frames, and the messages in them, take effect in the order in which they were sent.
"""

import asyncio
from contextlib import suppress
from typing import Annotated

from msgspec import DecodeError, Meta, Raw, Struct, json
from starlette.websockets import WebSocket, WebSocketDisconnect

from outlay.protocol import MAX_FRAME_MESSAGES
from outlay_sidecar.messages import AgentMessage
from outlay_sidecar.service.dispatch import attempt, dispatch
from outlay_sidecar.service.engine import Engine

_INVALID_FRAME = 1007

_decode_frame = json.Decoder(Annotated[list[Raw], Meta(max_length=MAX_FRAME_MESSAGES)]).decode
_decode_message = json.Decoder(AgentMessage).decode
_encode = json.Encoder().encode


async def serve_stream(engine: Engine, socket: WebSocket) -> None:
    async def answer(message: Raw) -> Struct:
        return await dispatch(engine, _decode_message(message))

    await socket.accept()
    listening = True
    while (event := await socket.receive())["type"] == "websocket.receive":
        try:
            messages = _decode_frame(event.get("bytes") or event.get("text") or b"")
        except (DecodeError, RecursionError) as error:
            with suppress(WebSocketDisconnect):
                await socket.close(_INVALID_FRAME, ascii(str(error))[:100])
            return
        if len(messages) == 1:
            replies = [await attempt(answer, messages[0])]
        else:
            replies = await asyncio.gather(*[attempt(answer, each) for each in messages])
        try:
            if listening:
                await socket.send_bytes(_encode(replies))
        except WebSocketDisconnect:
            # An agent that has exited may have left settlements still to be read.
            listening = False
