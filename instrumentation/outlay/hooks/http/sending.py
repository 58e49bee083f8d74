"""Decides whether an HTTP request is bound for a model provider, and sees that it is guarded once.

The guard sits in the HTTP libraries, where every attempt passes. An SDK's hook only says whose
request this is, so that all of the SDK's endpoints are accounted for, on any host.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from outlay.calls.attempt import BAGGAGE_PREFIX, Attempt, Sender
from outlay.calls.guard import guard
from outlay.errors import OutlayError
from outlay.formats import routes
from outlay.modes import Mode
from outlay.runtime import AgentCaller, runtime

# The httpx extension in which an SDK's hook leaves a request's `Sender`.
SENDER = "outlay.sender"

_sending: ContextVar["_Sending | None"] = ContextVar("outlay_sending", default=None)
_claim: ContextVar[tuple[str, Sender] | None] = ContextVar("outlay_claim", default=None)
_is_under_retries: ContextVar[bool] = ContextVar("outlay_is_under_retries", default=False)


class HookedAttempt(Attempt):
    """An attempt that a hook has caught in this process."""

    # What the first transmission came to, for the hook that sees a transport repeat it.
    was_transmitted = False
    outcome: BaseException | int | None = None

    def guard(self) -> Any:
        """A coroutine that gives the library's response."""
        return guard(self, AgentCaller(runtime))

    def sending(self) -> "_Sending":
        return _Sending(self)

    def to_raise(self, refusal: OutlayError) -> BaseException:
        return carry_refusal(refusal)


class _Sending:
    """Tells the hooks in the libraries further down that this request is guarded already."""

    __slots__ = ("_baggage_token", "_token", "attempt", "sender")

    def __init__(self, attempt: HookedAttempt) -> None:
        self.attempt: HookedAttempt | None = attempt
        self.sender = attempt.sender

    def __enter__(self) -> None:
        self._token = _sending.set(self)
        self._baggage_token = _hide_baggage()

    def __exit__(self, *error: object) -> None:
        # A task that was started meanwhile has a copy of the context, and must not stay exempt.
        self.attempt = None
        if self._baggage_token is not None:
            sys.modules["opentelemetry.context"].detach(self._baggage_token)
        _sending.reset(self._token)


def attempt_under_way() -> HookedAttempt | None:
    """The request to a provider that a hook further up is sending."""
    above = _sending.get()
    return above.attempt if above else None


@contextmanager
def claiming(path: str, sender: Sender) -> Iterator[None]:
    """Within the block, requests for this path are the SDK's, whichever library sends them."""
    token = _claim.set((path, sender))
    try:
        yield
    finally:
        _claim.reset(token)


def sender_of(method: str, host: str, path: str, sender: Sender | None = None) -> Sender | None:
    """None for other traffic, and for a request that a hook further up has already taken."""
    if sender is None and (claim := _claim.get()) and claim[0] == path:
        sender = claim[1]
    above = _sending.get()
    if above and above.attempt and (sender is None or sender is above.sender):
        return None
    if sender is None and (provider := routes.recognise(method, host, path) or _background(path)):
        return Sender(provider, is_sdk=False)
    return sender


def _background(path: str) -> str | None:
    """The provider of the background call whose response this path names."""
    calls = runtime.background_calls
    call = calls.get(path.removesuffix("/cancel").rpartition("/")[2]) if calls else None
    return call.reply.request.provider if call else None


def _hide_baggage() -> Any:
    """Take Outlay's members out of the context, where an instrumentor below would find them."""
    api = sys.modules.get("opentelemetry.baggage")
    if api is None or not hasattr(api, "remove_baggage"):
        return None
    cleaned = None
    for name in api.get_all():
        if name.startswith(BAGGAGE_PREFIX):
            cleaned = api.remove_baggage(name, cleaned)
    return None if cleaned is None else sys.modules["opentelemetry.context"].attach(cleaned)


class _CarriedRefusal(BaseException):
    """Gets through an SDK that would retry any `Exception` as a connection error."""

    def __init__(self, refusal: OutlayError) -> None:
        self.refusal = refusal


def carry_refusal(refusal: OutlayError) -> BaseException:
    """What to raise from beneath an SDK."""
    return _CarriedRefusal(refusal) if _is_under_retries.get() else refusal


async def above_retries(mode: Mode, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A hook for a function above an SDK's retries, where a carried refusal is raised as itself."""
    token = _is_under_retries.set(True)
    try:
        return await mode.call(original, *args, **kwargs)
    except _CarriedRefusal as carried:
        refusal = carried.refusal
    finally:
        _is_under_retries.reset(token)
    raise refusal
