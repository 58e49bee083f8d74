"""Turns the text of a policy into a Policy, checking the rules that go beyond each key's type.

Each function takes the node that its part was read from, so that an error can name its line.
"""

import re
from collections.abc import Iterator
from datetime import UTC, tzinfo
from difflib import get_close_matches
from fractions import Fraction
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from outlay.errors import ConfigError
from outlay.limits import LIMIT_KEYS
from outlay.protocol import LIMIT_NAMES, TOOL_LIMITS, Effect
from outlay_sidecar.policy import schema
from outlay_sidecar.policy.document import MAX_POLICY_BYTES, Node, PolicyError, read_document
from outlay_sidecar.policy.model import (
    CALL_ATTRIBUTES,
    Approvals,
    Budget,
    ModelSpec,
    Policy,
    PriceSpec,
    is_glob,
)
from outlay_sidecar.policy.schema import BudgetEntry, ModelEntry, ToolLimitsEntry

_WEBHOOK = re.compile(r"https?://[^\s/?#]+\S*")
# These differ between the calls of one run, whose counters must share a shard.
_VARY_WITHIN_A_RUN = (*CALL_ATTRIBUTES, "agent", "name")
_SCOPE_LIMITS = ("max_turns", "max_wall_ms")


def load_policy(path: Path | str) -> Policy:
    return parse_policy(read_policy_file(Path(path)), origin=str(path))


def read_policy_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_POLICY_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the policy {path}: {error.strerror}") from None


def parse_policy(text: str | bytes, origin: str = "policy") -> Policy:
    try:
        root = read_document(text)
        return policy_from(root) if root else Policy()
    except PolicyError as error:
        raise ConfigError(f"{origin}, line {error.line}: {error}") from None


def policy_from(root: Node) -> Policy:
    file = schema.convert_document(root)
    if file.shard_by:
        _check_shard_attribute(file.shard_by, root["shard_by"])
    for index, key in enumerate(file.trust_baggage):
        _check_attribute(key, root["trust_baggage"][index])
    for index, host in enumerate(file.propagate_to):
        if "/" in host:
            cause = f"propagate_to takes hosts like billing.internal, not the URL {host!r}"
            raise PolicyError(root["propagate_to"][index].line, cause)
    _check_tools(file.tools, root["tools"])
    return Policy(
        budgets=tuple(_budgets(file.budgets, root["budgets"], file.shard_by)),
        models=_models(file.models, root["models"]),
        tools=file.tools,
        approvals=_approvals(file.approvals, root["approvals"]),
        trust_baggage=tuple(file.trust_baggage),
        propagate_to=tuple(file.propagate_to),
        unbounded_hold_nanos=_unbounded_hold(file.unbounded_hold, root["unbounded_hold"]),
        **_given(file, schema.SettingsEntry.__struct_fields__),
    )


def _check_shard_attribute(name: str, node: Node) -> None:
    _check_attribute(name, node)
    if name in _VARY_WITHIN_A_RUN:
        raise PolicyError(node.line, f"{name} changes within a run; shard by something like tenant")


def _check_tools(tools: dict[Effect, list[str]], node: Node) -> None:
    effects: dict[str, Effect] = {}
    for effect, globs in tools.items():
        for index, glob in enumerate(globs):
            if effects.setdefault(glob, effect) != effect:
                cause = f"{glob!r} is both {effects[glob]} and {effect}"
                raise PolicyError(node[effect][index].line, cause)


def _unbounded_hold(nanos: int | None, node: Node) -> int | None:
    if nanos == 0:
        raise PolicyError(node.line, "an unbounded_hold of 0 would let such calls past every cap")
    return nanos


def _approvals(entry: schema.ApprovalsEntry | bool, node: Node) -> Approvals | None:
    if isinstance(entry, bool):
        return Approvals() if entry else None
    if entry.webhook is not None and not _WEBHOOK.fullmatch(entry.webhook):
        # The address is left out of the message, since it often holds a secret.
        raise PolicyError(node["webhook"].line, "webhook must be an http:// or https:// URL")
    given = _given(entry, ("timeout_ms", "webhook"))
    limits = _given(entry.auto_approve_up_to or ToolLimitsEntry(), TOOL_LIMITS)
    return Approvals(**given, auto_approve_up_to=limits)


def _given(entry: object, names: tuple[str, ...]) -> dict[str, Any]:
    """The values of these keys, leaving out any that the file does not set."""
    return {name: value for name in names if (value := getattr(entry, name)) is not None}


def _budgets(entries: list[BudgetEntry], node: Node, shard_by: str | None) -> Iterator[Budget]:
    lines: dict[str, int] = {}
    for index, entry in enumerate(entries):
        line = node[index]["name"].line
        if entry.name in lines:
            raise PolicyError(
                line, f"the budget at line {lines[entry.name]} is also {entry.name!r}"
            )
        lines[entry.name] = line
        budget = _budget(entry, node[index])
        if shard_by and _spans_shards(budget, shard_by):
            cause = f"budget {budget.name!r} spans shards; add {shard_by} to its `by`"
            raise PolicyError(line, f"{cause}, or match one literal value of {shard_by}")
        yield budget


def _limits(entry: BudgetEntry, node: Node) -> dict[str, int]:
    limits = _given(entry, LIMIT_NAMES)
    if entry.max_cost is not None:
        if entry.max_cost_nanos is not None:
            raise PolicyError(
                node["max_cost_nanos"].line, "give max_cost or max_cost_nanos, not both"
            )
        limits["max_cost_nanos"] = entry.max_cost
    return limits


def _check_attribute(name: str, node: Node) -> None:
    if name in LIMIT_KEYS:
        raise PolicyError(node.line, f"{name} is a limit, not an attribute; check its indentation")
    if is_glob(name) or any(mark in name for mark in " ,;="):
        raise PolicyError(
            node.line, f"{name!r} is not the name of one attribute, like service.name"
        )


def _budget(entry: BudgetEntry, node: Node) -> Budget:
    _check_match_and_by(entry, node)
    limits = _limits(entry, node)
    if not limits:
        cause = f"budget {entry.name!r} sets no limit; add one of {', '.join(LIMIT_KEYS)}"
        raise PolicyError(node.line, cause)
    _check_limits_apply(entry, limits, node)
    if entry.window and entry.scope != "standing":
        cause = f"only a standing budget has a window; this one lasts as long as its {entry.scope}"
        raise PolicyError(node["window"].line, cause)
    if entry.timezone and not entry.window:
        raise PolicyError(node["timezone"].line, "timezone needs a window, such as `window: month`")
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


def _check_match_and_by(entry: BudgetEntry, node: Node) -> None:
    for name in entry.match:
        _check_attribute(name, node["match"][name])
    for index, name in enumerate(entry.by):
        _check_attribute(name, node["by"][index])
        if name in entry.by[:index]:
            raise PolicyError(node["by"][index].line, f"{name!r} is repeated in `by`")


def _check_limits_apply(entry: BudgetEntry, limits: dict[str, int], node: Node) -> None:
    """Refuses a limit that nothing would count against, since it would only look like a cap."""
    attributes = (*entry.match, *entry.by)
    per_call = next((name for name in CALL_ATTRIBUTES if name in attributes), None)
    for limit in limits:
        if entry.scope == "standing" and limit in _SCOPE_LIMITS:
            cause = f"{limit} binds a run, thread or agent, so a standing budget cannot set it"
            raise PolicyError(node[limit].line, cause)
        if per_call and limit in _SCOPE_LIMITS + TOOL_LIMITS:
            cause = f"only model calls have a {per_call}; move {limit} to a budget of its own"
            raise PolicyError(node[limit].line, cause)


def _timezone(name: str, node: Node) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        close = get_close_matches(name.title(), available_timezones(), n=1)
        advice = f"did you mean {close[0]}?" if close else "use a name like Europe/Amsterdam"
        raise PolicyError(node.line, f"unknown time zone {name!r}; {advice}") from None


def _spans_shards(budget: Budget, attribute: str) -> bool:
    globs = budget.match.get(attribute, ())
    pinned = len(globs) == 1 and not is_glob(globs[0])
    return budget.scope == "standing" and attribute not in budget.by and not pinned


def _models(entries: dict[str, ModelEntry], node: Node) -> dict[str, ModelSpec]:
    lines: dict[str, int] = {}
    for name in entries:
        if first := lines.get(name.lower()):
            raise PolicyError(node[name].line, f"{name!r} differs only in case from line {first}")
        lines[name.lower()] = node[name].line
    return {name: _model(name, entry, node[name]) for name, entry in entries.items()}


def _model(name: str, entry: ModelEntry, node: Node) -> ModelSpec:
    if entry == ModelEntry():
        raise PolicyError(
            node.line, f"model {name!r} says nothing; give it `like` or `usd_per_mtok`"
        )
    standard = _prices(entry, node)
    service_tiers = {}
    for tier, prices in entry.service_tiers.items():
        if not prices.usd_per_mtok:
            raise PolicyError(node["service_tiers"][tier].line, f"{tier} has no usd_per_mtok")
        service_tiers[tier.lower()] = _prices(prices, node["service_tiers"][tier])
    return ModelSpec(
        usd_per_mtok=standard.usd_per_mtok,
        tiers=standard.tiers,
        like=entry.like,
        service_tiers=service_tiers,
        usd_per_unit=dict(entry.usd_per_unit.items()),
        multiplier=entry.multiplier or Fraction(1),
        context_window=entry.context_window,
        max_output_tokens=entry.max_output_tokens,
    )


def _prices(entry: schema.PriceEntry, node: Node) -> PriceSpec:
    if entry.usd_per_mtok:
        _check_input_and_output(list(entry.usd_per_mtok), node["usd_per_mtok"])
    elif entry.tiers:
        raise PolicyError(node["tiers"].line, "tiers need a usd_per_mtok for the input below them")
    tiers: dict[int, dict[str, Fraction]] = {}
    for index, tier in enumerate(entry.tiers):
        tier_node = node["tiers"][index]
        if tier.above_input_tokens in tiers:
            raise PolicyError(
                tier_node.line, f"two tiers start above {tier.above_input_tokens:,} tokens"
            )
        _check_input_and_output(list(tier.usd_per_mtok), tier_node["usd_per_mtok"])
        tiers[tier.above_input_tokens] = dict(tier.usd_per_mtok.items())
    return PriceSpec(dict(entry.usd_per_mtok.items()), tiers)


def _check_input_and_output(kinds: list[str], node: Node) -> None:
    for kind in ("input", "output"):
        if kind not in kinds:
            raise PolicyError(
                node.line, f"usd_per_mtok has no {kind}; write `{kind}: 0` if it is free"
            )
