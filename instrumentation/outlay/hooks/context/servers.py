"""Gives each request to a server a context of its own, and closes its run when it ends."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

from outlay.hooks.patching import Patcher
from outlay.runtime import runtime
from outlay.scopes.current import Inside, current_path
from outlay.scopes.path import ScopePath
from outlay.scopes.traces import IncomingRequest


def install_uvicorn(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(module.Config, "load", _load)


def install_hypercorn(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(module.ASGIWrapper, "__call__", _call_asgi)


def install_starlette(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(module.Starlette, "__call__", _call_asgi)


def install_django_asgi(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(module.ASGIHandler, "__call__", _call_asgi)


def install_django_wsgi(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(module.WSGIHandler, "__call__", _call_wsgi)


def install_flask(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(module.Flask, "__call__", _call_wsgi)


class _Serving:
    """One request, from its start until its response has ended."""

    def __init__(self, baggage_header: str) -> None:
        self._request = IncomingRequest(baggage_header)
        self.path = ScopePath(runtime.scopes.current().scopes, self._request)
        self._inside = Inside(self.path)

    def __enter__(self) -> None:
        self._inside.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._inside.__exit__()
        self.end(failed=error is not None)

    def end(self, failed: bool) -> None:
        request = self._request
        if request.run_scopes and not request.has_ended:
            runtime.scopes.close(ScopePath(request.run_scopes), failed)
        request.has_ended = True


def _is_serving() -> bool:
    """A server and its framework both see a request, and one application may call another."""
    request = runtime.scopes.current().trace
    return isinstance(request, IncomingRequest) and not request.has_ended


def _load(load: Any, config: Any) -> None:
    load(config)
    config.loaded_app = with_fresh_scopes(config.loaded_app)


def with_fresh_scopes(app: Any) -> Any:
    """uvicorn can start a request in a copy of the context of the one before on its connection."""
    servers_own = current_path()

    async def serve(scope: dict[str, Any], receive: Any, send: Any) -> Any:
        with Inside(servers_own), _asgi_request(scope):
            return await app(scope, receive, send)

    return serve


async def _call_asgi(call: Any, app: Any, /, scope: Any, *args: Any, **kwargs: Any) -> Any:
    with _asgi_request(scope):
        return await call(app, scope, *args, **kwargs)


def _asgi_request(connection: dict[str, Any]) -> AbstractContextManager[None]:
    if connection["type"] not in ("http", "websocket") or _is_serving():
        return nullcontext()
    values = [value for name, value in connection.get("headers", ()) if name.lower() == b"baggage"]
    return _Serving(b",".join(values).decode("latin-1"))


def _call_wsgi(call: Any, app: Any, /, environ: dict[str, Any], start_response: Any) -> Any:
    if _is_serving():
        return call(app, environ, start_response)
    response = _WsgiResponse(_Serving(environ.get("HTTP_BAGGAGE", "")), start_response)
    try:
        with Inside(response.serving.path):
            response.body = call(app, environ, response.start)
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

    def __init__(self, serving: _Serving, start_response: Any) -> None:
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
            with Inside(self.serving.path):
                return function(*args)
        except Exception:
            self.has_failed = True
            raise
