"""Finds the format of a request. A format's module is imported when it is first needed."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache
from pkgutil import resolve_name
from urllib.parse import parse_qs

from outlay.formats import anthropic, bedrock, google, openai
from outlay.formats.base import Format, Provider, Request, Unbounded
from outlay.formats.bedrock import AWS_SERVICES as AWS_SERVICES

# A request that no SDK made belongs to the first of these that recognises it.
PROVIDERS = (
    google.GOOGLE,
    openai.AZURE,
    openai.OPENAI,
    bedrock.BEDROCK,
    # Anthropic's SDK has a client for Bedrock too.
    replace(anthropic.ANTHROPIC, metered=anthropic.ANTHROPIC.metered | bedrock.INVOKE_MODEL),
)

_BY_NAME = {provider.name: provider for provider in PROVIDERS}
_NEVER_BILLED = tuple(path for provider in PROVIDERS for path in provider.never_billed)
_BACKGROUND = "|".join(provider.background for provider in PROVIDERS if provider.background)
_BACKGROUND_CALL = re.compile(rf"(?:{_BACKGROUND})/(?P<id>[^/]+)(?P<cancel>/cancel)?$")


def find(request: Request) -> Format | None:
    """The format of a request made by a provider's SDK, or None if it is free."""
    return _route(request.provider, request.path) if request.method == "POST" else None


def needs_body(provider: str, method: str, path: str) -> bool:
    """Whether the request's format will read its body."""
    found = _route(provider, path) if method == "POST" else None
    return found is not None and not isinstance(found, Unbounded)


def recognise(method: str, host: str, path: str) -> str | None:
    """The provider whose billable API a plain HTTP request seems to be for."""
    return _recognise(host, path) if method == "POST" else None


def find_raw(request: Request) -> Format | None:
    """The format of a plain HTTP request that `recognise` has given a provider.

    Other services have a `/v1/messages` too, so on an unknown host the body must also fit.
    """
    found = find(request)
    if found is None or _host_owner(request.host):
        return found
    return found if isinstance(request.body, dict) and found.is_model_call(request) else None


def find_socket(
    host: str, path: str, query: str, headers: Mapping[str, str]
) -> tuple[str, str, Format] | None:
    """The provider, model and format of a WebSocket, or None if it leads to no model."""
    asked = parse_qs(query)
    model = (asked.get("model") or asked.get("deployment") or [""])[0]
    for provider in PROVIDERS:
        if provider.socket_kind and (kind := provider.socket_kind(host, path, model, headers)):
            return provider.name, model, _load(provider.socket_format, f"a {kind} socket")
    return None


def otel_name(provider: str) -> str:
    """The provider's name in OpenTelemetry's `gen_ai.provider.name`."""
    return _BY_NAME[provider].otel_name


def deferred_id(request: Request) -> str | None:
    """The id of the background call that this request fetches or cancels."""
    found = _BACKGROUND_CALL.search(request.path)
    if found and request.method == ("POST" if found["cancel"] else "GET"):
        return found["id"]
    return None


@lru_cache(maxsize=512)
def _route(provider_name: str, path: str) -> Format | None:
    provider = _BY_NAME[provider_name]
    if path.endswith(_NEVER_BILLED):
        return None
    if name := _look_up(provider.metered, path):
        return _load(name)
    if feature := _look_up(provider.unbounded, path):
        return Unbounded(feature)
    if _pattern(provider.free).search(path):
        return None
    return Unbounded(f"POST {path[:160]}, an endpoint that this version of Outlay does not know")


@lru_cache(maxsize=512)
def _recognise(host: str, path: str) -> str | None:
    if path.endswith(_NEVER_BILLED):
        return None
    owner = _host_owner(host)
    for provider in PROVIDERS:
        if (provider is owner or provider.path_marker in path) and _look_up(provider.metered, path):
            return provider.name
    # A path such as `/batches` is too common to mean anything on a host that is not a provider's.
    return owner.name if owner and _look_up(owner.unbounded, path) else None


@lru_cache(maxsize=512)
def _host_owner(host: str) -> Provider | None:
    owners = (each for each in PROVIDERS if re.fullmatch(rf"({each.hosts})(:\d+)?", host))
    return next(owners, None)


def _look_up(paths_by_name: Mapping[str, str], path: str) -> str | None:
    names = (name for name, paths in paths_by_name.items() if _pattern(paths).search(path))
    return next(names, None)


@cache
def _pattern(paths: str) -> re.Pattern[str]:
    choices = "|".join(map(re.escape, paths.split()))
    return re.compile("(?:" + choices.replace(r"\*\*", ".+").replace(r"\*", "[^/:]+") + ")/?$")


@cache
def _load(name: str, *arguments: str) -> Format:
    loaded: Format = resolve_name(f"outlay.formats.{name}")(*arguments)
    return loaded
