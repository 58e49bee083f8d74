"""Which format a request speaks. A format's module is imported when it is first needed."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from pkgutil import resolve_name
from urllib.parse import parse_qs

from outlay.formats.base import Format, Request
from outlay.formats.endpoints import AWS_SERVICES as AWS_SERVICES
from outlay.formats.endpoints import BY_PROVIDER, VERTEX_TOKEN_COUNTER
from outlay.formats.unbounded import Socket, Unbounded

_DEFERRED = re.compile(r"/(responses|interactions)/([^/]+)(/cancel)?$")
_PROVIDER_HOST = re.compile(
    r"(?:(?P<openai>(?:[\w-]+\.)?api\.openai\.com)"
    r"|(?P<azure>[\w-]+\.openai\.azure\.com)"
    r"|(?P<anthropic>api\.anthropic\.com)"
    r"|(?P<google>generativelanguage\.googleapis\.com)"
    r"|(?P<aws>bedrock(?:-agent)?-runtime(?:-fips)?\.[\w-]+\.amazonaws\.com))(?::\d+)?"
)
_OPENAI_SOCKET = re.compile(r"/(realtime|responses|live(?=/sessions))(/translations|/sessions.*)?$")
_OTEL_NAMES = {"azure": "azure.ai.openai", "google": "gcp.gen_ai", "aws": "aws.bedrock"}


def find(request: Request) -> Format | None:
    """The format of a request made by a provider's SDK, or None if it is free."""
    return _route(request.provider, request.path) if request.method == "POST" else None


def needs_body(provider: str, method: str, path: str) -> bool:
    """Whether the request's format will read its body."""
    found = _route(provider, path) if method == "POST" else None
    return found is not None and not isinstance(found, Unbounded)


def recognise(method: str, host: str, path: str) -> str | None:
    """The provider whose billable API this plain HTTP request seems to speak."""
    return _recognise(host, path) if method == "POST" else None


def find_raw(request: Request) -> Format | None:
    """Like `find`, for a recognised request: other services have a `/v1/messages` too."""
    found = find(request)
    if found is None or _PROVIDER_HOST.fullmatch(request.host):
        return found
    return found if isinstance(request.body, dict) and found.is_model_call(request) else None


def find_socket(
    host: str, path: str, query: str, headers: Mapping[str, str]
) -> tuple[str, str, Format] | None:
    """The provider, model and format of a WebSocket, or None if it leads to no model."""
    asked = parse_qs(query)
    model = (asked.get("model") or asked.get("deployment") or [""])[0]
    by_google_sdk = "google-genai-sdk" in headers.get("x-goog-api-client", "")
    on_google = host.endswith(("generativelanguage.googleapis.com", "aiplatform.googleapis.com"))
    if by_google_sdk or on_google or "BidiGenerate" in path:
        return "google", model, Socket("a live socket")
    by_openai_sdk = "/Python " in headers.get("user-agent", "") or "x-stainless-lang" in headers
    on_openai = host.endswith(("api.openai.com", ".azure.com"))
    if (found := _OPENAI_SOCKET.search(path)) and (by_openai_sdk or on_openai or model):
        return "azure" if "/openai/" in path else "openai", model, Socket(f"a {found[1]} socket")
    return None


def otel_name(provider: str) -> str:
    """The provider's name in OpenTelemetry's `gen_ai.provider.name`."""
    return _OTEL_NAMES.get(provider, provider)


def deferred_id(request: Request) -> str | None:
    """The id of the background response that this request fetches or cancels."""
    found = _DEFERRED.search(request.path)
    if found and request.method == ("POST" if found[3] else "GET"):
        return found[2]
    return None


@lru_cache(maxsize=512)
def _route(provider: str, path: str) -> Format | None:
    endpoints = BY_PROVIDER[provider]
    if path.endswith(VERTEX_TOKEN_COUNTER):
        return None
    if name := endpoints.format_of(path):
        return _load(name)
    if feature := endpoints.feature_of(path):
        return Unbounded(feature)
    if endpoints.is_free(path):
        return None
    return Unbounded(f"POST {path[:160]}, an endpoint that this version of Outlay does not know")


@lru_cache(maxsize=512)
def _recognise(host: str, path: str) -> str | None:
    if path.endswith(VERTEX_TOKEN_COUNTER):
        return None
    own_host = _PROVIDER_HOST.fullmatch(host)
    owner = own_host.lastgroup if own_host else None
    for provider in ("openai", "aws", "anthropic", "google"):
        if BY_PROVIDER[provider].format_of(path):
            on_azure = owner == "azure" or "/openai/deployments/" in path
            return "azure" if provider == "openai" and on_azure else provider
    return owner if owner and BY_PROVIDER[owner].feature_of(path) else None


@cache
def _load(name: str) -> Format:
    format_type: type[Format] = resolve_name(f"outlay.formats.{name}")
    return format_type()
