"""The rules that a budget must meet beyond the type of each key."""

from collections.abc import Iterator
from datetime import UTC, tzinfo
from difflib import get_close_matches
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from outlay.protocol import LIMIT_NAMES
from outlay_sidecar.policy.document import Mistake, Node
from outlay_sidecar.policy.model import Budget, is_glob
from outlay_sidecar.policy.schema import BudgetEntry, Limits

_LIMIT_KEYS = Limits.__struct_fields__
_CALL_ATTRIBUTES = ("model", "provider")
_SCOPE_LIMITS = ("max_turns", "max_wall_ms")
_TOOL_LIMITS = ("max_writes", "max_destructive")


def read_budgets(entries: list[BudgetEntry], node: Node, shard_by: str | None) -> Iterator[Budget]:
    lines: dict[str, int] = {}
    for index, entry in enumerate(entries):
        line = node[index]["name"].line
        if entry.name in lines:
            raise Mistake(line, f"the budget at line {lines[entry.name]} is also {entry.name!r}")
        lines[entry.name] = line
        budget = _budget(entry, node[index])
        if shard_by and _spans_shards(budget, shard_by):
            cause = f"budget {budget.name!r} spans shards; add {shard_by} to its `by`"
            raise Mistake(line, f"{cause}, or match one literal value of {shard_by}")
        yield budget


def _limits(entry: Limits, node: Node) -> dict[str, int]:
    limits = {name: value for name in LIMIT_NAMES if (value := getattr(entry, name)) is not None}
    if entry.max_cost is not None:
        if entry.max_cost_nanos is not None:
            raise Mistake(node["max_cost_nanos"].line, "give max_cost or max_cost_nanos, not both")
        limits["max_cost_nanos"] = entry.max_cost
    return limits


def check_attribute(name: str, node: Node) -> None:
    if name in _LIMIT_KEYS:
        raise Mistake(node.line, f"{name} is a limit, not an attribute; check its indentation")
    if is_glob(name) or any(mark in name for mark in " ,;="):
        raise Mistake(node.line, f"{name!r} is not the name of one attribute, like service.name")


def _budget(entry: BudgetEntry, node: Node) -> Budget:
    _check_attributes(entry, node)
    limits = _limits(entry, node)
    if not limits:
        cause = f"budget {entry.name!r} sets no limit; add one of {', '.join(_LIMIT_KEYS)}"
        raise Mistake(node.line, cause)
    _check_limits_apply(entry, limits, node)
    if entry.window and entry.scope != "standing":
        cause = f"only a standing budget has a window; this one lasts as long as its {entry.scope}"
        raise Mistake(node["window"].line, cause)
    if entry.timezone and not entry.window:
        raise Mistake(node["timezone"].line, "timezone needs a window, such as `window: month`")
    return Budget(
        name=entry.name,
        scope=entry.scope,
        limits=limits,
        match={attribute: tuple(globs) for attribute, globs in entry.match.items()},
        by=tuple(entry.by),
        window=entry.window,
        timezone=_timezone(entry.timezone, node["timezone"]) if entry.timezone else UTC,
        shadow=entry.mode == "shadow",
    )


def _check_attributes(entry: BudgetEntry, node: Node) -> None:
    for name in entry.match:
        check_attribute(name, node["match"][name])
    for index, name in enumerate(entry.by):
        check_attribute(name, node["by"][index])
        if name in entry.by[:index]:
            raise Mistake(node["by"][index].line, f"{name!r} is repeated in `by`")


def _check_limits_apply(entry: BudgetEntry, limits: dict[str, int], node: Node) -> None:
    """A limit that nothing could ever count against would look like a cap and be none."""
    per_call = next((name for name in _CALL_ATTRIBUTES if name in (*entry.match, *entry.by)), None)
    for limit in limits:
        if entry.scope == "standing" and limit in _SCOPE_LIMITS:
            cause = f"{limit} binds a run, thread or agent, so a standing budget cannot set it"
            raise Mistake(node[limit].line, cause)
        if per_call and limit in _SCOPE_LIMITS + _TOOL_LIMITS:
            cause = f"only model calls have a {per_call}; move {limit} to a budget of its own"
            raise Mistake(node[limit].line, cause)


def _timezone(name: str, node: Node) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        close = get_close_matches(name.title(), available_timezones(), n=1)
        advice = f"did you mean {close[0]}?" if close else "use a name like Europe/Amsterdam"
        raise Mistake(node.line, f"unknown time zone {name!r}; {advice}") from None


def _spans_shards(budget: Budget, attribute: str) -> bool:
    globs = budget.match.get(attribute, ())
    pinned = len(globs) == 1 and not is_glob(globs[0])
    return budget.scope == "standing" and attribute not in budget.by and not pinned
