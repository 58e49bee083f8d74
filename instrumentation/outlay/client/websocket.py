"""Messages as WebSocket frames, which proxies and service meshes pass."""

import json
import socket
from contextlib import suppress

from wsproto import ConnectionType, WSConnection, events
from wsproto.frame_protocol import FrameProtocol, Opcode, ParseFailed
from wsproto.utilities import RemoteProtocolError

from outlay.client.wire import READ_BYTES, NotSpoken, turned_away
from outlay.settings import Settings


class WebSocket:
    def __init__(self) -> None:
        self._frames = FrameProtocol(client=True, extensions=[])
        self._partial = b""

    def greet(self, sock: socket.socket, settings: Settings) -> None:
        handshake = WSConnection(ConnectionType.CLIENT)
        sock.sendall(handshake.send(_request(settings)))
        status, body = 0, b""
        while data := sock.recv(READ_BYTES):
            try:
                handshake.receive_data(data)
            except RemoteProtocolError as error:
                raise NotSpoken(f"it does not speak Outlay's protocol ({error})") from None
            for event in handshake.events():
                if isinstance(event, events.AcceptConnection):
                    return
                if isinstance(event, events.RejectConnection):
                    status = event.status_code
                elif isinstance(event, events.RejectData):
                    body += event.data
                    if event.body_finished:
                        raise _rejection(settings, status, body)
        if status:
            raise _rejection(settings, status, body)
        raise ConnectionResetError("it closed the connection")

    def pack(self, payload: bytes) -> bytearray:
        return self._frames.send_data(payload)

    def unpack(self, data: bytes, outgoing: bytearray) -> list[bytes]:
        self._frames.receive_bytes(data)
        payloads = []
        try:
            for frame in self._frames.received_frames():
                if frame.opcode is Opcode.BINARY:
                    self._partial += frame.payload  # type: ignore[operator]
                    if frame.message_finished:
                        payloads.append(self._partial)
                        self._partial = b""
                elif frame.opcode is Opcode.PING:
                    outgoing += self._frames.pong(frame.payload)  # type: ignore[arg-type]
                elif frame.opcode is Opcode.CLOSE:
                    raise ConnectionResetError("it closed the connection")
        except ParseFailed as error:
            raise ConnectionError(str(error)) from None
        return payloads


def _request(settings: Settings) -> events.Request:
    is_file = settings.url.scheme == "unix"
    login = [(b"authorization", f"Bearer {settings.token}".encode())] if settings.token else []
    return events.Request(
        host="localhost" if is_file else settings.address,
        target=("" if is_file else settings.url.path.rstrip("/")) + "/v1/stream",
        extra_headers=login,
    )


def _rejection(settings: Settings, status: int, body: bytes) -> Exception:
    if status in (401, 403):
        with suppress(ValueError, KeyError, TypeError):
            return turned_away(settings, json.loads(body)["message"])
    return NotSpoken(f"it answered HTTP {status}")
