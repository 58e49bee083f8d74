"""What the process knows of tools: their effects, who will run them, and which the model has."""

import json
import logging
import shlex
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from outlay.formats.base import UNLISTED_TOOLS
from outlay.formats.memory import ENTRY_BYTES, BoundedTable
from outlay.protocol import Effect, Rules

log = logging.getLogger("outlay")

STRICTEST_FIRST: tuple[Effect, ...] = ("destructive", "write", "read")
REQUEST_BUDGET = "request_budget"
# How many runs or tools a table keeps, as the size to give it.
TABLE_SIZE = 4096 * ENTRY_BYTES

KeyRule = Callable[[Mapping[str, Any]], object]


@dataclass(frozen=True, slots=True)
class Tool:
    name: str  # as the model knows it
    effect: Effect | None = None  # from its decorator or annotations
    key_rule: KeyRule | None = None
    function: object = None  # the decorated function that its calls will reach
    over_mcp: bool = False  # a call of it will reach an MCP client, which must not charge it again


def annotated_effect(read_only: bool | None, destructive: bool | None) -> Effect | None:
    """The effect that MCP's hints stand for."""
    if read_only:
        return "read"
    return None if destructive is None else "destructive" if destructive else "write"


class Registry:
    """Tools by name, each for as long as its owner lives: a function, tool object or session."""

    def __init__(self) -> None:
        self.by_name: dict[str, dict[int, tuple[weakref.ref[object], Tool]]] = {}

    def add(self, tool: Tool, owner: object) -> None:
        name, owner_id, by_name = tool.name, id(owner), self.by_name

        def forget(_: object) -> None:
            owners = by_name.get(name, {})
            if owners.pop(owner_id, None) and not owners:
                by_name.pop(name, None)

        by_name.setdefault(name, {})[owner_id] = (weakref.ref(owner, forget), tool)

    def get(self, name: str) -> Tool | None:
        """The strictest, where several share the name."""
        entries = list(self.by_name.get(name, {}).values())
        return min((tool for _, tool in entries), key=_leniency, default=None)


def _leniency(tool: Tool) -> int:
    return STRICTEST_FIRST.index(tool.effect or "destructive")


class _Expected(NamedTuple):
    """What the framework that is making a model request will do with the reply."""

    certain: dict[str, Tool]  # the framework runs these itself
    likely: dict[str, Tool]  # the program runs these, probably through the framework


class KnownTools:
    """`declared` has the decorated, dispatched and MCP tools, which any loop may call."""

    def __init__(self, declared: Registry) -> None:
        self.declared = declared
        self._expected = ContextVar[_Expected | None]("outlay_expected_tools", default=None)
        self._offers = BoundedTable[deque[list[str]]](TABLE_SIZE)  # by run, the latest first
        self._unclassified = BoundedTable[bool](TABLE_SIZE)  # the names that have been logged
        self._patterns_and_finder: tuple[object, _Finder] = (None, _finder({}))

    # Effects. The policy decides, and else the tool's decorator or annotations do.

    def effect_in_policy(self, name: str, rules: Rules) -> Effect | None:
        patterns, find = self._patterns_and_finder
        if patterns is not rules["tools"]:
            patterns, find = self._patterns_and_finder = rules["tools"], _finder(rules["tools"])
        return find(name)

    def effect_of(self, tool: Tool, rules: Rules) -> Effect | None:
        if tool.name == REQUEST_BUDGET:
            return "read"
        return self.effect_in_policy(tool.name, rules) or tool.effect

    def classify(self, tool: Tool, rules: Rules) -> Effect:
        """The effect to charge a call as."""
        effect = self.effect_of(tool, rules)
        if not (effect or self._unclassified.get(tool.name)):
            self._unclassified.put(tool.name, True)
            log.warning(
                "Outlay counts the tool %r as destructive, since nothing classifies it. To "
                "classify it as read, write or destructive, add to the policy: "
                "tools: {write: [%s]}. Without OUTLAY_URL, `outlay run %s` does the same.",
                tool.name,
                json.dumps(tool.name),
                shlex.quote(f"--write-tool={tool.name}"),
            )
        return effect or "destructive"

    # Who will run a tool

    @contextmanager
    def expecting(
        self, certain: Iterable[Tool] = (), likely: Iterable[Tool] = ()
    ) -> Iterator[None]:
        """Encloses a framework's model request, or a whole run that then uses `will_dispatch`."""
        # A generator may be finished in another context, where `reset` would fail.
        previous = self._expected.get()
        self._expected.set(_Expected({t.name: t for t in certain}, {t.name: t for t in likely}))
        try:
            yield
        finally:
            self._expected.set(previous)

    def will_dispatch(self, tools: Iterable[Tool]) -> None:
        if expected := self._expected.get():
            expected.certain.update((tool.name, tool) for tool in tools)

    def dispatched_by_framework(self) -> dict[str, Tool]:
        expected = self._expected.get()
        return expected.certain if expected else {}

    def find(self, name: str) -> Tool | None:
        """The tool of this name that some hook or decorator expects to see."""
        expected = self._expected.get()
        found = expected and (expected.certain.get(name) or expected.likely.get(name))
        return found or self.declared.get(name)

    def all_names(self) -> list[str]:
        return list(self.dispatched_by_framework() or self.declared.by_name)

    # What the model has been offered

    def remember_offer(self, run_id: str, names: list[str]) -> None:
        offers = self._offers.get(run_id) or deque(maxlen=16)
        if not offers or (offers[0] != names and names != [UNLISTED_TOOLS]):
            offers.appendleft(names)
        self._offers.put(run_id, offers)

    def latest_offer(self, run_id: str, including: str | None = None) -> list[str] | None:
        """The tools of the run's latest model request, or of the latest to offer a given one."""
        offers = list(self._offers.get(run_id) or ())
        return next((names for names in offers if including is None or including in names), None)


_Finder = Callable[[str], Effect | None]


def _finder(patterns: Mapping[Effect, list[str]]) -> _Finder:
    """A whole name wins over patterns, then the strictest pattern, and a lone `*` comes last."""
    ranked = [(glob, effect) for effect in STRICTEST_FIRST for glob in patterns.get(effect, ())]
    ranked.sort(key=lambda entry: entry[0] == "*")
    named = dict(ranked)

    @lru_cache(4096)
    def find(name: str) -> Effect | None:
        matching = (effect for glob, effect in ranked if fnmatchcase(name, glob))
        return named.get(name) or next(matching, None)

    return find
