"""What `GET /v1/history` answers with."""

from typing import Literal

from msgspec import Struct

# The cap that a run needed if one of its calls had no bound, since any real cap would refuse that.
NO_CAP_WOULD_DO = 2**53


class PastRun(Struct, array_like=True, gc=False):
    """A finished run. `used` and `needed` each hold model requests, turns, input tokens, output
    tokens, cost in nano-dollars, writes, destructive calls and wall time in milliseconds."""

    service: str
    status: Literal["ok", "failed", "budget_exhausted"]
    ended_ms: int
    used: tuple[int, ...]
    needed: tuple[int, ...]  # the lowest caps that would have let every call through
    needed_pooled: int  # the same for a `max_writes` that counts destructive calls too
    stopped_by: str | None  # the limit that refused it
    upper_bound: bool  # its tokens and cost are not known exactly
    unpriced: bool  # its cost leaves out calls with no price
    encloses: bool  # a process's run, which counts the runs inside it again


class History(Struct):
    """One page of finished runs."""

    runs: list[PastRun]
    total: int  # runs in the period, finished or not
    read: int  # how many of those this page covers
    cursor: str | None
