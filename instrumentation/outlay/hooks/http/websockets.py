"""The websockets package, on which every SDK and framework opens its realtime sockets."""

from types import ModuleType
from typing import Any

from outlay.calls.attempt import strip_baggage
from outlay.calls.call import Call
from outlay.calls.framing import json_object
from outlay.errors import OutlayError
from outlay.formats import routes
from outlay.formats.base import Request
from outlay.hooks.http.sending import carry_refusal
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode
from outlay.runtime import AgentCaller, runtime

CONTINUATION, TEXT = 0, 1


def install(patcher: Patcher, client: ModuleType) -> None:
    _install(patcher, BLOCKING, client.ClientConnection, "close_socket")


def install_async(patcher: Patcher, client: ModuleType) -> None:
    _install(patcher, ASYNC, client.ClientConnection, "connection_lost")


def _install(patcher: Patcher, mode: Mode, connection: Any, on_close: str) -> None:
    require(connection, "process_event")
    require(connection, on_close)
    patcher.wrap(connection, "handshake", in_mode(mode, _handshake), ("additional_headers",))


async def _handshake(
    mode: Mode, original: Any, connection: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """A realtime socket is one call with no worst case, which lasts until the socket closes."""
    from websockets.datastructures import Headers

    given = dict(zip(("additional_headers", "user_agent_header", "timeout"), args, strict=False))
    given |= kwargs
    headers = given["additional_headers"] = Headers(given.get("additional_headers") or ())
    seen = {"user-agent": given.get("user_agent_header") or ""}
    seen |= {name.lower(): value for name, value in headers.raw_items()}
    uri = getattr(connection.protocol, "uri", None) or connection.protocol.wsuri
    if not (found := routes.find_socket(uri.host, uri.path, uri.query, seen)):
        return await mode.call(original, connection, *args, **kwargs)
    provider, model, wire_format = found
    request = Request(provider, "GET", uri.host, uri.path, {"model": model}, runtime.memory, seen)
    try:
        call = await Call.begin(mode, AgentCaller(runtime), request, wire_format)
    except OutlayError as refusal:
        if mode.blocking:
            raise
        connection.transport.abort()  # the library would do this only for an `Exception`
        raise carry_refusal(refusal) from refusal.__cause__
    strip_baggage(seen)
    if "baggage" in headers:
        del headers["baggage"]
    if "baggage" in seen:
        headers["baggage"] = seen["baggage"]
    _listen(connection, call)
    try:
        await mode.call(original, connection, **given)
    except BaseException as error:
        call.release(error, sent=True)  # nothing can be asked of a socket that never opened
        raise
    _end_on_close(mode, connection, call)
    return None


def _listen(connection: Any, call: Call) -> None:
    """Sees each message as it arrives, whether or not the program ever reads it."""
    process_event, fragments = connection.process_event, list[bytes]()

    def listen(frame: Any) -> None:
        opcode = getattr(frame, "opcode", None)
        if opcode == TEXT or (opcode == CONTINUATION and fragments):
            fragments.append(frame.data)
            if frame.fin:
                _read(call, b"".join(fragments))
                fragments.clear()
        process_event(frame)

    connection.process_event = listen


def _read(call: Call, message: bytes) -> None:
    if any(marker in message for marker in call.reply.markers) and (event := json_object(message)):
        call.reply.read_event(event)


def _end_on_close(mode: Mode, connection: Any, call: Call) -> None:
    if not mode.blocking:
        connection.connection_lost_waiter.add_done_callback(lambda _: call.end())
        return
    close_socket = connection.close_socket

    def end_and_close() -> None:
        call.end()
        close_socket()

    connection.close_socket = end_and_close
    if connection.socket.fileno() < 0:
        call.end()
