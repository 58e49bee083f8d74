"""Tells a library's model calls from its other traffic, for when its hooks do not fit.

Each function takes the arguments of the library's entry points, and relies on little else.
"""

from typing import Any

from outlay.calls.attempt import host_and_path
from outlay.calls.framing import json_object
from outlay.formats import routes
from outlay.formats.base import Request
from outlay.formats.fields import obj
from outlay.hooks.http.sending import SENDER, sender_of
from outlay.runtime import runtime


def in_httpx(client: Any, request: Any, *_: Any, **__: Any) -> bool:
    sender = getattr(request, "extensions", {}).get(SENDER)
    return _in_http(request.method, request.url, getattr(request, "_content", None), sender)


def in_urllib3(pool: Any, method: str, url: str, body: Any = None, *_: Any, **__: Any) -> bool:
    return _in_http(method, f"//{pool.host}{url}" if url.startswith("/") else url, body)


def in_requests(session: Any, request: Any, **_: Any) -> bool:
    return _in_http(request.method, request.url, request.body)


def in_aiohttp(session: Any, method: str, str_or_url: Any, **options: Any) -> bool:
    build_url = getattr(session, "_build_url", str)  # which adds the session's base URL
    return _in_http(method, build_url(str_or_url), options.get("json") or options.get("data"))


def in_websockets(
    uri: Any,
    secure: bool,
    host: str,
    port: int,
    path: str = "",
    query: Any = "",
    *_: Any,
    **__: Any,
) -> bool:
    return routes.find_socket(host, path, str(query), {}) is not None


def in_openai(client: Any, cast_to: Any, options: Any, *_: Any, **__: Any) -> bool:
    return _is_billable("openai", options.method, options.url)


def in_anthropic(client: Any, cast_to: Any, options: Any, *_: Any, **__: Any) -> bool:
    return _is_billable("anthropic", options.method, options.url)


def in_google(client: Any, http_method: str, path: str, *_: Any, **__: Any) -> bool:
    return _is_billable("google", http_method, f"/{path}")


def in_botocore(client: Any, operation_name: str, *_: Any, **__: Any) -> bool:
    service = client.meta.service_model
    if service.service_name not in routes.AWS_SERVICES:
        return False
    http = service.operation_model(operation_name).http
    return _is_billable("aws", http["method"], http["requestUri"])


def _is_billable(provider: str, method: str, url: str) -> bool:
    request = Request(provider, method.upper(), *host_and_path(url), {}, runtime.memory)
    return routes.find(request) is not None


def _in_http(method: str, url: object, body: Any, marked: Any = None) -> bool:
    host, path = host_and_path(str(url))
    if not (sender := sender_of(method.upper(), host, path, marked)):
        return False
    if isinstance(body, bytes | str):
        body = json_object(body)
    # Only a body that can be read can show that a path like a provider's is some other service's.
    find = routes.find_raw if isinstance(body, dict) and not sender.is_sdk else routes.find
    request = Request(sender.provider, method.upper(), host, path, obj(body), runtime.memory)
    return find(request) is not None
