"""Refusals. None is a kind of error that an SDK retries, and all can be pickled."""

from dataclasses import dataclass
from typing import Any, Literal

from outlay.protocol import Decision


class OutlayError(RuntimeError):
    """Outlay stopped something. The message says what, and how to mend it."""

    code = "outlay_error"


class ConfigError(OutlayError):
    """A policy, flag, variable or scope is wrong."""

    code = "config_error"


class BudgetUnenforceable(OutlayError):
    """A limit applies that cannot be bounded for this request."""

    code = "budget_unenforceable"


class SidecarUnavailable(OutlayError):
    """No decision arrived in time, so the request was not sent."""

    code = "sidecar_unavailable"


@dataclass(eq=False)
class BudgetExhausted(OutlayError):
    """The request could have crossed a limit."""

    code = "budget_exhausted"

    message: str
    limit: str
    limit_value: int
    observed: int
    observed_is_upper_bound: bool
    scope: Literal["thread", "run", "ancestor", "standing"]
    budget: str
    spent: int
    held: int
    run_id: str
    owner_thread_id: str | None = None
    resets_at: str | None = None
    waited_ms: int = 0
    # The reply as far as it got, when it was Outlay's output limit that cut it short.
    partial: Any = None

    def __post_init__(self) -> None:
        super().__init__(self.message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name in self.__match_args__)


class BudgetBusy(BudgetExhausted):
    """The budget has room, but other calls held it for longer than a call may wait."""

    code = "budget_busy"


def raise_if_refused(decision: Decision) -> None:
    # With no cause, since an SDK would retry an error that a connection error had caused.
    kind = decision["decision"]
    if kind == "unenforceable":
        raise BudgetUnenforceable(decision["message"]) from None
    if kind in ("exhausted", "busy"):
        raise (BudgetBusy if kind == "busy" else BudgetExhausted)(**decision["refusal"]) from None
