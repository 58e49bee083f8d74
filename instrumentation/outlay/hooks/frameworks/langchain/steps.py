"""The tool calls of a graph's present step, and the results of those that have finished.

LangGraph stores what a whole node returns, so it loses every result of a node that raises.
"""

import threading
from collections.abc import Awaitable, Callable
from typing import Any

from outlay.hooks.frameworks.langchain.messages import open_calls
from outlay.hooks.frameworks.stopped import POLL_S
from outlay.modes import Mode


class StepCalls:
    """`loop` is LangGraph's own object for one run of a graph that has a checkpointer."""

    def __init__(self, loop: Any, results: dict[str, Any]) -> None:
        self.loop = loop
        self._results = results  # by call id. At first, those that a stopped run left.
        self._checkpoint_id = loop.checkpoint["id"]
        self._begun: set[str] = set()
        self._running: set[str] = set()
        self._lock = threading.Lock()

    def conversations(self) -> dict[str, list[Any]]:
        """By channel, the lists of messages that end in calls with no answer."""
        channels = self.loop.channels.items()
        values = {key: channel.get() for key, channel in channels if channel.is_available()}
        return {key: value for key, value in values.items() if open_calls(value)}

    async def once(
        self, name: str, arguments: Any, call_id: str | None, run: Callable[[], Awaitable[Any]]
    ) -> Any:
        """Run a call and keep its result, unless it finished before the graph was stopped."""
        if not (call_id := self._begin(name, arguments, call_id)):
            return await run()
        if call_id not in self._results:
            self._running.add(call_id)
            try:
                self._results[call_id] = await run()
            finally:
                self._running.discard(call_id)
        return self._results[call_id]

    async def wait(self, mode: Mode) -> None:
        """A node that gathers its calls raises the first error, and leaves the others running."""
        while self._running:
            await mode.sleep(POLL_S)

    def results(self) -> dict[str, Any]:
        with self._lock:
            self._follow_step()
            return dict(self._results)

    def _begin(self, name: str, arguments: Any, call_id: str | None) -> str | None:
        """The id of the model's call that this is. A node that gives no id is matched by arguments.

        Only the first to ask gets it, so a call is kept once: by its tool node, if it has one.
        """
        with self._lock:
            self._follow_step()
            for messages in self.conversations().values():
                for call in open_calls(messages):
                    if call["name"] != name or call["id"] in self._begun:
                        continue
                    if call["id"] == call_id if call_id else _are_same(call["args"], arguments):
                        self._begun.add(call["id"])
                        return call["id"]  # type: ignore[no-any-return]
        return None

    def _follow_step(self) -> None:
        if self._checkpoint_id != (latest := self.loop.checkpoint["id"]):
            self._checkpoint_id, self._results, self._begun = latest, {}, set()


def _are_same(asked: Any, given: Any) -> bool:
    try:
        return bool(asked == given)
    except ValueError:  # The program gave an array, which no model can have sent.
        return False
