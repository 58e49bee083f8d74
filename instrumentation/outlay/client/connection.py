"""One connection to the sidecar. Once it is open, only `wait` blocks."""

import select
import socket
import ssl
from urllib.parse import unquote

from outlay.client.wire import READ_BYTES, Lines, NotSpoken, Wire
from outlay.settings import Settings

_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Connection:
    """Raises OSError when it is no longer of use."""

    def __init__(self, settings: Settings) -> None:
        self._socket, self._wire = _open(settings)
        self._socket.setblocking(False)
        self._linger = getattr(socket, "MSG_MORE", 0) if settings.url.scheme == "http" else 0
        self._unsent = bytearray()
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)

    def send(self, payload: bytes, at_once: bool) -> None:
        """Unless `at_once`, the kernel may keep it until the next send or `push`.

        That saves waking the sidecar and Redis twice for one call. A buffer of our own would die
        with the process; the kernel's is sent even then.
        """
        self._unsent += self._wire.pack(payload)
        self._write(0 if at_once else self._linger)

    def push(self) -> None:
        self._write(0)
        if self._linger:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def wait(self, milliseconds: int) -> bool:
        """Whether there is something to receive. For one thread at a time."""
        return bool(self._readable.poll(milliseconds))

    def receive(self) -> list[bytes]:
        try:
            data = self._socket.recv(READ_BYTES)
        except _NOT_READY:
            return []
        if not data:
            raise ConnectionResetError("it closed the connection")
        return self._wire.unpack(data, self._unsent)

    def close(self) -> None:
        self._socket.close()

    def _write(self, flags: int) -> None:
        try:
            while self._unsent:
                del self._unsent[: self._socket.send(self._unsent, flags)]
        except _NOT_READY:
            return


def _open(settings: Settings) -> tuple[socket.socket, Wire]:
    """Lines are quickest. A WebSocket gets through the proxies that may lie further away."""
    if settings.is_local:
        try:
            return _greet(settings, Lines())
        except NotSpoken:
            pass
    from outlay.client.websocket import WebSocket

    return _greet(settings, WebSocket())


def _greet(settings: Settings, wire: Wire) -> tuple[socket.socket, Wire]:
    sock = _dial(settings)
    try:
        wire.greet(sock, settings)
    except BaseException:
        sock.close()
        raise
    return sock, wire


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
