"""One WebSocket to the sidecar. Once it is open, only `wait` blocks."""

import json
import select
import socket
import ssl
from contextlib import suppress
from urllib.parse import unquote

from wsproto import ConnectionType, WSConnection, events
from wsproto.frame_protocol import FrameProtocol, Opcode, ParseFailed
from wsproto.utilities import RemoteProtocolError

from outlay.errors import ConfigError
from outlay.settings import Settings

_READ_BYTES = 65536
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Connection:
    """Raises OSError when it is no longer of use."""

    def __init__(self, settings: Settings) -> None:
        self._socket = _dial(settings)
        try:
            _upgrade(self._socket, settings)
        except BaseException:
            self._socket.close()
            raise
        self._socket.setblocking(False)
        self._linger = getattr(socket, "MSG_MORE", 0) if settings.url.scheme == "http" else 0
        self._frames = FrameProtocol(client=True, extensions=[])
        self._unsent = bytearray()
        self._partial = b""
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)

    def send(self, payload: bytes, at_once: bool) -> None:
        """Unless `at_once`, the kernel may keep it until the next send or `push`.

        That saves waking the sidecar and Redis twice for one call. A buffer of our own would die
        with the process; the kernel's is sent even then.
        """
        self._unsent += self._frames.send_data(payload)
        self._write(0 if at_once else self._linger)

    def push(self) -> None:
        self._write(0)
        if self._linger:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _write(self, flags: int) -> None:
        try:
            while self._unsent:
                del self._unsent[: self._socket.send(self._unsent, flags)]
        except _NOT_READY:
            return

    def wait(self, milliseconds: int) -> bool:
        """Whether there is something to receive. For one thread at a time."""
        return bool(self._readable.poll(milliseconds))

    def receive(self) -> list[bytes]:
        try:
            data = self._socket.recv(_READ_BYTES)
        except _NOT_READY:
            return []
        if not data:
            raise ConnectionResetError("it closed the connection")
        self._frames.receive_bytes(data)
        messages = []
        try:
            for frame in self._frames.received_frames():
                if frame.opcode is Opcode.BINARY:
                    self._partial += frame.payload  # type: ignore[operator]
                    if frame.message_finished:
                        messages.append(self._partial)
                        self._partial = b""
                elif frame.opcode is Opcode.PING:
                    self._unsent += self._frames.pong(frame.payload)  # type: ignore[arg-type]
                elif frame.opcode is Opcode.CLOSE:
                    raise ConnectionResetError("it closed the connection")
        except ParseFailed as error:
            raise ConnectionError(str(error)) from None
        return messages

    def close(self) -> None:
        self._socket.close()


def _dial(settings: Settings) -> socket.socket:
    url, timeout_s = settings.url, settings.timeout_s / 2
    if url.scheme == "unix":
        sock = socket.socket(socket.AF_UNIX)
        sock.settimeout(timeout_s)
        try:
            sock.connect(unquote(url.path))
        except OSError:
            sock.close()
            raise
        return sock
    secure = url.scheme == "https"
    sock = socket.create_connection((url.hostname, url.port or (443 if secure else 80)), timeout_s)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if secure:
        return ssl.create_default_context().wrap_socket(sock, server_hostname=url.hostname)
    return sock


def _upgrade(sock: socket.socket, settings: Settings) -> None:
    local = settings.url.scheme == "unix"
    request = events.Request(
        host="localhost" if local else settings.address,
        target=("" if local else settings.url.path.rstrip("/")) + "/v1/stream",
        extra_headers=[(b"authorization", f"Bearer {settings.token}".encode())]
        * bool(settings.token),
    )
    handshake = WSConnection(ConnectionType.CLIENT)
    sock.sendall(handshake.send(request))
    status, body = 0, b""
    while data := sock.recv(_READ_BYTES):
        try:
            handshake.receive_data(data)
        except RemoteProtocolError as error:
            raise ConnectionError(f"it does not speak Outlay's protocol ({error})") from None
        for event in handshake.events():
            if isinstance(event, events.AcceptConnection):
                return
            if isinstance(event, events.RejectConnection):
                status = event.status_code
            elif isinstance(event, events.RejectData):
                body += event.data
                if event.body_finished:
                    raise _rejection(settings, status, body)
    raise ConnectionResetError("it closed the connection")


def _rejection(settings: Settings, status: int, body: bytes) -> Exception:
    if status in (401, 403):
        with suppress(ValueError, KeyError, TypeError):
            reason = json.loads(body)["message"]
            return ConfigError(
                f"The sidecar at {settings.address} turned this agent away. {reason}"
            )
    return ConnectionError(f"it answered HTTP {status}")
