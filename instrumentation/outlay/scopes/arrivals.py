"""What work brings with it: from a caller, or from the thread that handed it over."""

import os

from outlay.hooks.context import traces
from outlay.protocol import ScopeSpec
from outlay.scopes import baggage


class Arrival:
    """Nothing is worked out until a budget needs it, so a health check costs no run."""

    def __init__(self, members: dict[str, str], run_id: str | None = None) -> None:
        self.members = members  # of baggage
        self._run_id = run_id

    def run_id(self) -> str | None:
        """Its run under `run_boundary: trace`."""
        return traces.current_run_id() if self._run_id is None else self._run_id


class Request(Arrival):
    """A request to this server. It has a run of its own, with or without a trace."""

    def __init__(self, baggage_header: str) -> None:
        super().__init__(baggage.parse(baggage_header))
        self.has_ended = False
        self.has_taken_turn = False
        self.turn_id = os.urandom(12).hex()
        self.run_path: tuple[ScopeSpec, ...] | None = None  # to its run, once that is used
        self._servers_trace = traces.current_run_id()
        self._chosen: list[str] = []

    def run_id(self) -> str:
        if not self._chosen:
            traced = traces.current_run_id()
            is_own = traced != self._servers_trace
            self._chosen.append((is_own and traced) or os.urandom(12).hex())
        # Threads that race to be first must agree on one run.
        return self._chosen[0]
