"""Watches the run of `outlay run`: prints its first refusal, and ends it once it is exhausted."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from outlay.errors import BudgetBusy, BudgetExhausted, BudgetUnenforceable, OutlayError
from outlay.hooks.uncaught import is_first_to_print
from outlay_sidecar.cli.client import Sidecar, call, open_client
from outlay_sidecar.cli.group import GroupJob
from outlay_sidecar.cli.output import say
from outlay_sidecar.embedded.store import start_thread

_POLL_S = 0.25
_GRACE_S = 5
_ERRORS = {"exhausted": BudgetExhausted, "busy": BudgetBusy, "unenforceable": BudgetUnenforceable}


class Kill(NamedTuple):
    after_s: float
    job: GroupJob


class Watcher:
    """It asks the sidecar, since a refusal may come in any process, and be swallowed there."""

    def __init__(
        self, sidecar: Sidecar, context: dict[str, Any], printed: str, kill: Kill | None
    ) -> None:
        self._sidecar = sidecar
        self._context = context
        self._printed = printed
        self._kill = kill
        self._kill_at: float | None = None
        self._depth = sum("launch" in scope for scope in context["scopes"][:-1])
        self._telling = threading.Lock()
        self._has_told = False
        self._finished = threading.Event()

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self._kill and self._depth:
            self._kill.job.before_sigterm = self._end_if_exhausted
        # It is not joined, since it may be waiting for a sidecar that has gone.
        start_thread("outlay-watcher", self._watch)
        try:
            yield
        finally:
            self._finished.set()

    def tell(self, first: dict[str, str] | None) -> None:
        """Prints the first refusal, unless that has been done."""
        with self._telling:
            if first and not self._has_told:
                self._has_told = True
                sentence = f"{_ERRORS[first['outcome']].__name__}: {first['message']}"
                if is_first_to_print(sentence, self._printed):
                    say(sentence)

    def _watch(self) -> None:
        started, sidecar = time.monotonic(), self._sidecar
        if self._finished.wait(_POLL_S):
            return
        with open_client(sidecar.url, sidecar.token, sidecar.timeout_s) as client:
            while True:
                # While the sidecar is away, what it last said still holds.
                with suppress(OutlayError):
                    progress = call(client, "/v1/watch", {"context": self._context})
                    self.tell(progress["first"])
                    self._set_kill_time(progress["exhausted_ms"], started)
                if self._kill and self._kill_at and time.monotonic() >= self._kill_at:
                    self._end()
                    return
                if (self._has_told and not self._kill) or self._finished.wait(_POLL_S):
                    return

    def _set_kill_time(self, exhausted_ms: int | None, started: float) -> None:
        if not self._kill or exhausted_ms is None:
            self._kill_at = None
        else:
            # A resumed run's time may have been up since before this command began.
            since = max(time.monotonic() - exhausted_ms / 1000, started)
            self._kill_at = since + self._kill.after_s

    def _end_if_exhausted(self) -> None:
        """An `outlay run` around this one may be ending it, but cannot reach the command."""
        with (
            open_client(self._sidecar.url, self._sidecar.token, 1) as client,
            suppress(OutlayError),
        ):
            if call(client, "/v1/watch", {"context": self._context})["exhausted_ms"] is not None:
                self._end()

    def _end(self) -> None:
        assert self._kill
        # A nested command has less time, so that it is dead before its launcher is.
        self._kill.job.end(max(_GRACE_S - self._depth, 1))
