"""Decides whether an HTTP request is bound for a model provider, and sees that it is guarded once.

The guard sits in the HTTP libraries, where every attempt passes. An SDK's hook only says whose
request this is, so that all of its endpoints are accounted for, on any host.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from outlay.calls import background, baggage
from outlay.formats import routes
from outlay.formats.base import Json

if TYPE_CHECKING:
    from outlay.calls.flight import Flight


def encode_json(body: Json) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


@dataclass(slots=True)
class Origin:
    """What is known of a request beyond its bytes."""

    provider: str
    from_sdk: bool = True
    body: Json | None = None  # what the SDK encoded, which saves parsing it again
    encode: Callable[[Json], bytes] = encode_json
    sign: Callable[[Any], Any] | None = None  # signs a rewritten request
    is_rewritten: bool = False  # the bytes are no longer those of `body`


class Sending:
    """Marks a request as in the guard's care while it is sent, for the libraries further down."""

    __slots__ = ("_baggage_token", "_token", "active", "flight", "origin")

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.active = True
        self.flight: Flight | None = None

    def __enter__(self) -> Self:
        self._token = _sending.set(self)
        self._baggage_token = baggage.hide()
        return self

    def __exit__(self, *error: object) -> None:
        # A task started meanwhile keeps a copy of the context, and must not stay exempt.
        self.active, self.flight = False, None
        baggage.restore(self._baggage_token)
        _sending.reset(self._token)


_sending: ContextVar[Sending | None] = ContextVar("outlay_sending", default=None)
_claim: ContextVar[tuple[str, Origin] | None] = ContextVar("outlay_claim", default=None)


def sending_to_provider() -> bool:
    above = _sending.get()
    return above is not None and above.active


def flight_under_way() -> "Flight | None":
    above = _sending.get()
    return above.flight if above else None


@contextmanager
def claiming(path: str, origin: Origin) -> Iterator[None]:
    """Within the block, requests for this path are the SDK's, whichever library sends them."""
    token = _claim.set((path, origin))
    try:
        yield
    finally:
        _claim.reset(token)


def origin_of(method: str, host: str, path: str, origin: Origin | None = None) -> Origin | None:
    """None for other traffic, and for a request that a guard further up has already taken."""
    if origin is None and (claim := _claim.get()) and claim[0] == path:
        origin = claim[1]
    above = _sending.get()
    if above is not None and above.active and (origin is None or origin is above.origin):
        return None
    if origin is None and (
        provider := routes.recognise(method, host, path) or background.provider_at(path)
    ):
        return Origin(provider, from_sdk=False)
    return origin
