"""Background calls. Each is charged at its hold until a later fetch shows what it used."""

import dataclasses
from collections import OrderedDict
from typing import TYPE_CHECKING

from outlay.formats import routes
from outlay.formats.base import Request

if TYPE_CHECKING:
    from outlay.calls.call import Call

# Past this many, the oldest stays charged at its hold.
MAX_REMEMBERED = 1024

_calls: "OrderedDict[str | None, Call]" = OrderedDict()


def track(call: "Call", refused: bool) -> None:
    """Remember the call while its work goes on, or while a fetch must be refused again."""
    reply = call.reply
    if reply.deferred and reply.id:
        _calls.setdefault(reply.id, call)
        if len(_calls) > MAX_REMEMBERED:
            _calls.popitem(last=False)
    elif _calls and not refused:
        _calls.pop(reply.id, None)


def provider_at(path: str) -> str | None:
    """The provider of the remembered call that this path names."""
    call = _calls.get(path.removesuffix("/cancel").rpartition("/")[2]) if _calls else None
    return call.reply.request.provider if call else None


def resume(request: Request) -> "Call | None":
    """The call whose response this request fetches, ready to read one more reply."""
    call = _calls.get(routes.deferred_id(request)) if _calls else None
    return dataclasses.replace(call, was_prepared=False) if call else None
