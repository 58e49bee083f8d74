"""The tool calls in a reply, and how to count them in a stream that shows each several times."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

from outlay.formats.fields import Json, label


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model asks the client to make. Its id may be empty, or another call's too."""

    id: str
    name: str

    @classmethod
    def all_in(cls, blocks: list[Json], kind: str) -> list[Self]:
        """For APIs in which a tool call is a block of this type, with an `id` and a `name`."""
        return [
            cls(label(block.get("id")), name)
            for block in blocks
            if block.get("type") == kind and (name := label(block.get("name")))
        ]


class Sightings:
    """Counts calls without trusting their ids.

    A stream has several views of its calls, such as the events that begin them and the summary at
    its end. Clients differ in which they read, so each tool counts as often as any one view has it.
    """

    def __init__(self) -> None:
        self._in_view: dict[tuple[str, str], int] = {}
        self._counted: dict[str, int] = {}
        self._places: set[Hashable] = set()
        self._summaries = 0

    def see(self, view: str, calls: list[ToolCall], place: Hashable = None) -> list[ToolCall]:
        """Add calls to a view, and return those that no view had yet.

        With a `place`, a call that this view has already shown there is not added again.
        """
        new = []
        for position, call in enumerate(calls):
            if place is not None:
                if (seen_as := (view, place, position, call)) in self._places:
                    continue
                self._places.add(seen_as)
            times = self._in_view[view, call.name] = self._in_view.get((view, call.name), 0) + 1
            if times > self._counted.get(call.name, 0):
                self._counted[call.name] = times
                new.append(call)
        return new

    def see_all(self, calls: list[ToolCall]) -> list[ToolCall]:
        """Take in a list of all the calls so far, and return those that no view had yet."""
        self._summaries += 1
        return self.see(f"summary {self._summaries}", calls)
