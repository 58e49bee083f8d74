"""Carries a refusal through an SDK that would retry any `Exception` as a connection error."""

from contextvars import ContextVar
from typing import Any

from outlay.errors import OutlayError
from outlay.modes import Mode


class _Carrier(BaseException):
    def __init__(self, refusal: OutlayError) -> None:
        self.refusal = refusal


_open: ContextVar[bool] = ContextVar("outlay_tunnel", default=False)


def enter(refusal: OutlayError) -> BaseException:
    """What to raise beneath an SDK."""
    return _Carrier(refusal) if _open.get() else refusal


async def leave(mode: Mode, wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    """A hook for a function above the SDK's retries, where the refusal becomes itself again."""
    token = _open.set(True)
    try:
        return await mode.call(wrapped, *args, **kwargs)
    except _Carrier as carrier:
        refusal = carrier.refusal
    finally:
        _open.reset(token)
    raise refusal
