"""The websockets package, on which every SDK and framework opens its realtime sockets."""

from typing import Any

from outlay.calls import baggage, sockets, tunnel
from outlay.calls.call import Call
from outlay.errors import OutlayError
from outlay.hooks.patching import check_fit, part, patch_in
from outlay.modes import ASYNC, BLOCKING, Mode

CONTINUATION, TEXT = 0, 1


def install(client: Any) -> None:
    _install(BLOCKING, part(client, "ClientConnection"), "close_socket")


def install_async(client: Any) -> None:
    _install(ASYNC, part(client, "ClientConnection"), "connection_lost")


def _install(mode: Mode, connection: Any, on_close: str) -> None:
    check_fit(connection, "process_event")
    check_fit(connection, on_close)
    patch_in(mode, connection, "handshake", _handshake, ("additional_headers",))


async def _handshake(mode: Mode, wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    from websockets.datastructures import Headers

    given = dict(zip(("additional_headers", "user_agent_header", "timeout"), args, strict=False))
    given |= kwargs
    headers = given["additional_headers"] = Headers(given.get("additional_headers") or ())
    seen = {"user-agent": given.get("user_agent_header") or ""}
    seen |= {name.lower(): value for name, value in headers.raw_items()}
    uri = getattr(connection.protocol, "uri", None) or connection.protocol.wsuri
    try:
        call = await sockets.begin(mode, uri.host, uri.path, uri.query, seen)
    except OutlayError as refusal:
        if mode.blocking:
            raise
        connection.transport.abort()  # which the library does only for an `Exception`
        raise tunnel.enter(refusal) from refusal.__cause__
    if call is None:
        return await mode.call(wrapped, *args, **kwargs)
    baggage.strip(seen)
    if "baggage" in headers:
        del headers["baggage"]
    if "baggage" in seen:
        headers["baggage"] = seen["baggage"]
    _listen(connection, call)
    try:
        await mode.call(wrapped, **given)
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
                sockets.receive(call, b"".join(fragments))
                fragments.clear()
        process_event(frame)

    connection.process_event = listen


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
