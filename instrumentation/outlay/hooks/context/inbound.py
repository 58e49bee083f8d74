"""Gives each request to a server a place of its own, and closes its run when it ends."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from outlay import scopes, session
from outlay.scopes.arrivals import Request
from outlay.scopes.placement import Placement, current_scope


class Serving:
    def __init__(self, baggage_header: str) -> None:
        self._request = Request(baggage_header)
        self.scope = scopes.Scope(scopes.current().path, self._request)
        self._placement = Placement(self.scope)

    def __enter__(self) -> None:
        self._placement.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._placement.__exit__()
        self.end(failed=error is not None)

    def end(self, failed: bool) -> None:
        request = self._request
        if request.run_path and not request.has_ended:
            session.current().tell(scopes.closing(failed), scopes.Scope(request.run_path))
        request.has_ended = True


def _is_serving() -> bool:
    """A server and its framework both see a request, and an application may call another."""
    arrival = scopes.current().arrival
    return isinstance(arrival, Request) and not arrival.has_ended


def asgi_request(connection: dict[str, Any]) -> AbstractContextManager[None]:
    if connection["type"] not in ("http", "websocket") or _is_serving():
        return nullcontext()
    headers = connection.get("headers", ())
    values = [value for name, value in headers if name.lower() == b"baggage"]
    return Serving(b",".join(values).decode("latin-1"))


def from_scratch(app: Any) -> Any:
    """uvicorn can start a request in a copy of the context of the one before on its connection."""
    servers_own = current_scope()

    async def serve(scope: dict[str, Any], receive: Any, send: Any) -> Any:
        with Placement(servers_own), asgi_request(scope):
            return await app(scope, receive, send)

    return serve


def serve_wsgi(app: Callable[..., Any], environ: dict[str, Any], start_response: Any) -> Any:
    if _is_serving():
        return app(environ, start_response)
    response = _WsgiResponse(Serving(environ.get("HTTP_BAGGAGE", "")), start_response)
    try:
        with Placement(response.serving.scope):
            response.body = app(environ, response.start)
    except BaseException:
        response.serving.end(failed=True)
        raise
    # A server knows its own file wrapper by type, and no more of the application runs for it.
    if type(response.body) is environ.get("wsgi.file_wrapper"):
        response.serving.end(response.has_failed)
        return response.body
    return response


class _WsgiResponse:
    """The request lasts as long as its body, which may be a generator that calls a model."""

    body: Iterable[bytes]

    def __init__(self, serving: Serving, start_response: Any) -> None:
        self.serving = serving
        self.has_failed = False
        self._start_response = start_response

    def start(self, status: str, *args: Any, **kwargs: Any) -> Any:
        self.has_failed = status.startswith("5")
        return self._start_response(status, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.body, name)

    def __iter__(self) -> Iterator[bytes]:
        chunks = self._inside(iter, self.body)
        while (chunk := self._inside(next, chunks, None)) is not None:
            yield chunk

    def close(self) -> None:
        try:
            if hasattr(self.body, "close"):
                self._inside(self.body.close)
        finally:
            self.serving.end(self.has_failed)

    def _inside(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            with Placement(self.serving.scope):
                return function(*args)
        except Exception:
            self.has_failed = True
            raise
