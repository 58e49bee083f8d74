"""Decides whether an HTTP request is bound for a model provider, and sees that it is guarded once.

The guard sits in the HTTP libraries, where every attempt passes. An SDK's hook only says whose
request this is, so that all of the SDK's endpoints are accounted for, on any host.
"""

import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from outlay.calls.attempt import BAGGAGE_PREFIX, Attempt, Sender
from outlay.calls.guard import guard
from outlay.errors import OutlayError
from outlay.formats import routes
from outlay.modes import CallVariable, Mode
from outlay.runtime import AgentCaller, runtime

# The httpx extension in which an SDK's hook leaves a request's `Sender`.
SENDER = "outlay.sender"

_sending = CallVariable["HookedAttempt"]("outlay_sending")
_sdks_own = CallVariable[tuple[str, Sender]]("outlay_sdks_own")
_is_under_retries = CallVariable[bool]("outlay_is_under_retries")


class HookedAttempt(Attempt):
    """An attempt that a hook has caught in this process."""

    first_sender: Sender  # as the SDK's hook gave it, before any rewriting
    # What the first transmission came to, for the hook that sees a transport repeat it.
    outcome: BaseException | int | None = None

    def guard(self) -> Any:
        """A coroutine that gives the library's response."""
        return guard(self, AgentCaller(runtime))

    def while_sending(self, send: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        """Tells the hooks in the libraries further down that this request is guarded already."""
        self.first_sender = self.sender
        if (context := _without_our_baggage()) is not None:
            send = partial(_in_otel_context, context, send)
        return _sending.during(self, send)

    def to_raise(self, refusal: OutlayError) -> BaseException:
        return carry_refusal(refusal)


def attempt_under_way() -> HookedAttempt | None:
    """The request to a provider that a hook further up is sending."""
    return _sending.get()


def sent_by(sender: Sender, path: str, send: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
    """During `send`, requests for this path are the SDK's, whichever library sends them."""
    return _sdks_own.during((path, sender), send)


def sender_of(method: str, host: str, path: str, sender: Sender | None = None) -> Sender | None:
    """None for other traffic, and for a request that a hook further up has already taken."""
    if sender is None and (marked := _sdks_own.get()) and marked[0] == path:
        sender = marked[1]
    above = _sending.get()
    if above and (sender is None or sender is above.first_sender):
        return None
    if sender is None and (provider := routes.recognise(method, host, path) or _background(path)):
        return Sender(provider, is_sdk=False)
    return sender


def _background(path: str) -> str | None:
    """The provider of the background call whose response this path names."""
    calls = runtime.background_calls
    call = calls.get(path.removesuffix("/cancel").rpartition("/")[2]) if calls else None
    return call.reply.request.provider if call else None


def _without_our_baggage() -> Any:
    """OpenTelemetry's context less Outlay's members, which an instrumentor below would send."""
    api = sys.modules.get("opentelemetry.baggage")
    if api is None or not hasattr(api, "remove_baggage"):
        return None
    cleaned = None
    for name in api.get_all():
        if name.startswith(BAGGAGE_PREFIX):
            cleaned = api.remove_baggage(name, cleaned)
    return cleaned


async def _in_otel_context(context: Any, send: Callable[[], Awaitable[Any]]) -> Any:
    api = sys.modules["opentelemetry.context"]
    before = api.get_current()
    try:
        try:
            api.attach(context)
            return await send()
        finally:
            api.attach(before)
    except BaseException:
        api.attach(before)  # the line above may be the one that was interrupted
        raise


class _CarriedRefusal(BaseException):
    """Gets through an SDK that would retry any `Exception` as a connection error."""

    def __init__(self, refusal: OutlayError) -> None:
        self.refusal = refusal


def carry_refusal(refusal: OutlayError) -> BaseException:
    """What to raise from beneath an SDK."""
    return _CarriedRefusal(refusal) if _is_under_retries.get() else refusal


async def above_retries(mode: Mode, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A hook for a function above an SDK's retries, where a carried refusal is raised as itself."""
    try:
        return await _is_under_retries.during(True, partial(mode.call, original, *args, **kwargs))
    except _CarriedRefusal as carried:
        refusal = carried.refusal
    raise refusal
