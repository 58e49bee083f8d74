"""One connection to the sidecar: lines of JSON on the same host, and a WebSocket elsewhere."""

import json
import select
import socket
import ssl
import weakref
from contextlib import suppress
from time import monotonic
from types import BuiltinFunctionType
from urllib.parse import unquote

from outlay.errors import ConfigError
from outlay.settings import Settings

_READ_BYTES = 65536
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class _WrongProtocol(ConnectionError):
    """Something other than a sidecar answered."""


class Connection:
    """Once it is open, only `wait` blocks. Methods raise OSError when the connection is lost.

    Only the thread that has its `turn` may send or receive. A connection that has failed is not
    closed but forgotten, since another thread may still be using its socket.
    """

    def __init__(self, settings: Settings) -> None:
        self._socket, self._framing = _open(settings)
        self.close = weakref.finalize(self, self._socket.close)
        self.close.atexit = False  # the last messages are sent at exit
        self._socket.setblocking(False)
        self._send_later = getattr(socket, "MSG_MORE", 0) if settings.url.scheme == "http" else 0
        self._unsent = bytearray()
        # Popping this takes the turn, in one step that never waits. Appending gives it back.
        self.turn = [True]
        self.in_flight: set[str] = set()  # the ids of the messages that it has yet to answer
        self.heard_at = monotonic()

    def send(self, payload: bytes, at_once: bool) -> None:
        """Unless `at_once`, the kernel may keep it until the next send or `push`.

        That saves waking the sidecar and Redis twice for one call. A buffer of our own would die
        with the process; the kernel's is sent even then.
        """
        self._unsent += self._framing.pack(payload)
        self._write(0 if at_once else self._send_later)

    def push(self) -> None:
        self._write(0)
        if self._send_later:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def wait(self, milliseconds: int) -> bool:
        """Whether there is something to receive, or the socket is closed."""
        if (descriptor := self._socket.fileno()) < 0:
            return True
        if not hasattr(select, "poll"):  # eventlet removes it
            return bool(select.select([descriptor], [], [], milliseconds / 1000)[0])
        readable = select.poll()
        readable.register(descriptor, select.POLLIN)
        return bool(readable.poll(milliseconds))

    def receive(self) -> list[bytes]:
        try:
            data = self._socket.recv(_READ_BYTES)
        except _NOT_READY:
            return []
        if not data:
            raise ConnectionResetError("it closed the connection")
        self.heard_at = monotonic()
        return self._framing.unpack(data, self._unsent)

    def _write(self, flags: int) -> None:
        try:
            while self._unsent:
                del self._unsent[: self._socket.send(self._unsent, flags)]
        except _NOT_READY:
            return


def select_is_green() -> bool:
    """If so, green threads must not `wait`, since eventlet lets only one wait on a socket."""
    return not isinstance(select.select, BuiltinFunctionType)


class _Lines:
    def __init__(self) -> None:
        self._partial = b""

    def greet(self, sock: socket.socket, settings: Settings) -> None:
        sock.sendall(self.pack(json.dumps({"token": settings.token or ""}).encode()))
        with sock.makefile("rb") as incoming:
            line = incoming.readline(_READ_BYTES)
        if line.startswith(b'{"error":'):
            raise _turned_away(settings, json.loads(line)["message"])
        if line != b"{}\n":
            raise _WrongProtocol

    def pack(self, payload: bytes) -> bytes:
        return payload + b"\n"

    def unpack(self, data: bytes, outgoing: bytearray) -> list[bytes]:
        *lines, self._partial = (self._partial + data).split(b"\n")
        return lines


class _WebSocket:
    """It imports wsproto only when it is used, which a process beside its sidecar never does."""

    def __init__(self) -> None:
        from wsproto.frame_protocol import FrameProtocol

        self._frames = FrameProtocol(client=True, extensions=[])
        self._partial = b""

    def greet(self, sock: socket.socket, settings: Settings) -> None:
        from wsproto import ConnectionType, WSConnection, events
        from wsproto.utilities import RemoteProtocolError

        is_file = settings.url.scheme == "unix"
        login = [(b"authorization", f"Bearer {settings.token}".encode())] if settings.token else []
        host = "localhost" if is_file else settings.address
        target = ("" if is_file else settings.url.path.rstrip("/")) + "/v1/stream"
        handshake = WSConnection(ConnectionType.CLIENT)
        sock.sendall(handshake.send(events.Request(host, target, extra_headers=login)))
        status, body = 0, b""
        while data := sock.recv(_READ_BYTES):
            try:
                handshake.receive_data(data)
            except RemoteProtocolError as error:
                raise _WrongProtocol(f"it does not speak Outlay's protocol ({error})") from None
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
        """The payloads that this data completes. The answer to a ping is added to `outgoing`."""
        from wsproto.frame_protocol import Opcode, ParseFailed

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


_Framing = _Lines | _WebSocket


def _rejection(settings: Settings, status: int, body: bytes) -> Exception:
    if status in (401, 403):
        with suppress(ValueError, KeyError, TypeError):
            return _turned_away(settings, json.loads(body)["message"])
    return _WrongProtocol(f"it answered HTTP {status}")


def _turned_away(settings: Settings, reason: str) -> ConfigError:
    return ConfigError(f"The sidecar at {settings.address} turned this agent away. {reason}")


def _open(settings: Settings) -> tuple[socket.socket, _Framing]:
    """Lines are quickest. A WebSocket gets through the proxies that may lie further away."""
    if settings.is_local:
        with suppress(_WrongProtocol):
            return _greet(settings, _Lines())
    return _greet(settings, _WebSocket())


def _greet(settings: Settings, framing: _Framing) -> tuple[socket.socket, _Framing]:
    sock = _connect(settings)
    try:
        framing.greet(sock, settings)
    except BaseException:
        sock.close()
        raise
    return sock, framing


def _connect(settings: Settings) -> socket.socket:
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
