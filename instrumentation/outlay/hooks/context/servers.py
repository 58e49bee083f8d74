"""Hooks web servers and frameworks where a request begins."""

from __future__ import annotations

from outlay.hooks.context.wrapping import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install_for_uvicorn(module: Any) -> None:
    wrap(module.Config, "load", _load)


def install_for_hypercorn(module: Any) -> None:
    wrap(module.ASGIWrapper, "__call__", _call_asgi, _as_application)


def install_for_starlette(module: Any) -> None:
    wrap(module.Starlette, "__call__", _call_asgi, _as_application)


def install_for_django_asgi(module: Any) -> None:
    wrap(module.ASGIHandler, "__call__", _call_asgi, _as_application)


def install_for_django_wsgi(module: Any) -> None:
    wrap(module.WSGIHandler, "__call__", _call_wsgi)


def install_for_flask(module: Any) -> None:
    wrap(module.Flask, "__call__", _call_wsgi)


def _load(load: Any, config: Any) -> None:
    from outlay.hooks.context import inbound

    load(config)
    config.loaded_app = inbound.from_scratch(config.loaded_app)


def _as_application(call: Any) -> Any:
    """Servers know an application by its being async, and a factory by its needing no arguments."""

    async def application(app: Any, /, scope: Any, *args: Any, **kwargs: Any) -> Any:
        return await call(app, scope, *args, **kwargs)

    return application


async def _call_asgi(call: Any, app: Any, /, scope: Any, *args: Any, **kwargs: Any) -> Any:
    from outlay.hooks.context import inbound

    with inbound.asgi_request(scope):
        return await call(app, scope, *args, **kwargs)


def _call_wsgi(call: Any, app: Any, /, environ: Any, start_response: Any) -> Any:
    from functools import partial

    from outlay.hooks.context import inbound

    return inbound.serve_wsgi(partial(call, app), environ, start_response)
