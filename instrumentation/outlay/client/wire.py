"""How messages are marked off on a connection, and the simplest way: one line each."""

import json
import socket
from typing import Protocol

from outlay.errors import ConfigError
from outlay.settings import Settings

READ_BYTES = 65536


class Wire(Protocol):
    def greet(self, sock: socket.socket, settings: Settings) -> None:
        """Raises ConfigError if the sidecar turns the agent away."""

    def pack(self, payload: bytes) -> bytes | bytearray: ...

    def unpack(self, data: bytes, outgoing: bytearray) -> list[bytes]:
        """The payloads that this data completes. What the wire must answer goes in `outgoing`."""


class NotSpoken(ConnectionError):
    """Something other than a sidecar answered."""


def turned_away(settings: Settings, reason: str) -> ConfigError:
    return ConfigError(f"The sidecar at {settings.address} turned this agent away. {reason}")


class Lines:
    def __init__(self) -> None:
        self._partial = b""

    def greet(self, sock: socket.socket, settings: Settings) -> None:
        sock.sendall(self.pack(json.dumps({"token": settings.token or ""}).encode()))
        with sock.makefile("rb") as incoming:
            line = incoming.readline(READ_BYTES)
        if line.startswith(b'{"error":'):
            raise turned_away(settings, json.loads(line)["message"])
        if line != b"{}\n":
            raise NotSpoken

    def pack(self, payload: bytes) -> bytes:
        return payload + b"\n"

    def unpack(self, data: bytes, outgoing: bytearray) -> list[bytes]:
        *lines, self._partial = (self._partial + data).split(b"\n")
        return lines
