"""Remembers which hosts reject what `Format.prepare` adds to a request.

No cap needs those additions, so a host that rejects them is sent the caller's own request.
"""

import re
from collections.abc import Hashable

from outlay.formats.base import Request

# With these a host says that it cannot read a request.
REJECTIONS = frozenset({400, 422})

_BLAMES_AN_ADDITION = re.compile(
    rb"stream_options|include_usage|unknown|unrecogni|unsupported|not support|extra", re.IGNORECASE
)
_BLAMES_THE_CALLER = re.compile(
    rb"context|filter|policy|safety|model|messages|role|tool|token|image|key|credit", re.IGNORECASE
)


def may_be_to_blame(error: bytes) -> bool:
    """Some hosts do not say what they reject, so this is true unless they name another cause."""
    return bool(_BLAMES_AN_ADDITION.search(error) or not _BLAMES_THE_CALLER.search(error))


def may_be_accepted(request: Request) -> bool:
    known = request.memory.takes_additions
    for_kind = known.get(_kind_of(request))
    return known.get(request.host) is not False if for_kind is None else for_kind


def were_accepted_before(request: Request) -> bool:
    """If so, a rejection is of the caller's own request, which need not be sent a second time."""
    return bool(request.memory.takes_additions.get(_kind_of(request)))


def remember(request: Request, accepted: bool) -> None:
    """A router may accept them for one model only, and must go on getting them for that one."""
    known = request.memory.takes_additions
    known.put(_kind_of(request), accepted)
    known.put(request.host, accepted or bool(known.get(request.host)))


def _kind_of(request: Request) -> Hashable:
    return request.host, request.model, frozenset(request.body)
