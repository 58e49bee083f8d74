"""What a tool does to the world: the policy decides, else the tool's own word."""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from outlay.protocol import Effect, Rules

log = logging.getLogger("outlay")

STRICTEST_FIRST: tuple[Effect, ...] = ("destructive", "write", "read")
REQUEST_BUDGET = "request_budget"
_MAX_REMEMBERED = 4096

KeyRule = Callable[[Mapping[str, Any]], object]


@dataclass(frozen=True, slots=True)
class Tool:
    name: str  # as the model knows it
    effect: Effect | None = None  # from its decorator or annotations
    key_rule: KeyRule | None = None
    function: object = None  # the decorated function that its calls will reach
    over_mcp: bool = False


def annotated_effect(read_only: bool | None, destructive: bool | None) -> Effect | None:
    """The effect that MCP's hints stand for."""
    if read_only:
        return "read"
    return None if destructive is None else "destructive" if destructive else "write"


def effect_of(tool: Tool, rules: Rules) -> Effect | None:
    if tool.name == REQUEST_BUDGET:
        return "read"
    return effect_in_policy(tool.name, rules) or tool.effect


def classify(tool: Tool, rules: Rules) -> Effect:
    return effect_of(tool, rules) or _unclassified(tool.name)


def effect_in_policy(name: str, rules: Rules) -> Effect | None:
    global _latest
    patterns, find = _latest
    if patterns is not rules["tools"]:
        patterns, find = _latest = rules["tools"], _finder(rules["tools"])
    return find(name)


def _finder(patterns: Mapping[Effect, list[str]]) -> Callable[[str], Effect | None]:
    """A whole name wins over patterns, then the strictest pattern, and a lone `*` comes last."""
    ranked = [(glob, effect) for effect in STRICTEST_FIRST for glob in patterns.get(effect, ())]
    ranked.sort(key=lambda entry: entry[0] == "*")
    named = dict(ranked)

    @lru_cache(_MAX_REMEMBERED)
    def find(name: str) -> Effect | None:
        matching = (effect for glob, effect in ranked if fnmatchcase(name, glob))
        return named.get(name) or next(matching, None)

    return find


_latest: tuple[object, Callable[[str], Effect | None]] = (None, _finder({}))


@lru_cache(_MAX_REMEMBERED)  # so that each is logged once
def _unclassified(name: str) -> Effect:
    log.warning(
        "Outlay counts the tool %r as destructive, since nothing classifies it. To classify it "
        "as read, write or destructive, add to the policy: tools: {write: [%s]}",
        name,
        json.dumps(name),
    )
    return "destructive"
