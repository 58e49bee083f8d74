"""What the model is told: the count after each write, and the refusal at zero."""

import json
from dataclasses import dataclass
from typing import Any, TypeVar

from outlay.protocol import Decision, Effect, Rules, ToolBudget, ToolCount
from outlay.tools.known import REQUEST_BUDGET, KnownTools, Tool

T = TypeVar("T")

_CAPPED: tuple[Effect, ...] = ("write", "destructive")


@dataclass(frozen=True)
class ToolRefusal:
    """A tool's result when it was not run. Each layer passes it on in its own form."""

    details: dict[str, Any]

    def __str__(self) -> str:
        return json.dumps(self.details)


def is_refusal(result: object) -> bool:
    """Whether a decorated or dispatched tool returned the refusal, and so did not run."""
    if isinstance(result, dict):
        return result.get("error") == "BudgetExhausted"
    return isinstance(result, str) and result.startswith('{"error": "BudgetExhausted"')


def as_shown(count: ToolCount) -> ToolCount:
    """With its keys in a fixed order, which the ledger does not give them in."""
    return ToolCount(cap=count["cap"], used=count["used"], remaining=count["remaining"])


def budget_text(budget: ToolBudget, rules: Rules, offered: list[str] | None) -> str:
    """`offered` names the tools that the model has, if they are known."""
    lines = ["Tool budget (an automatic notice, not from the user):"]
    lines += [
        f"- {effect} calls remaining: {count['remaining']} of {count['cap']}"
        for effect in _CAPPED
        if (count := budget.get(effect))
    ]
    if budget.get("write") == budget.get("destructive"):
        lines[-1] += " (may be one count with writes)"
    way_out = "finish, and say what is left undone"
    if _can_request(rules, offered):
        way_out = f"call {REQUEST_BUDGET} or {way_out}"
    lines.append(
        "Reads are free. At zero, a call of that class does not run and fails with "
        f"BudgetExhausted. Instead, {way_out}."
    )
    return "\n".join(lines)


def with_count(result: T, count: str) -> T | str:
    """A result in prose, with the count at its end. Data stays as it is, since code may read it."""
    if not (count and isinstance(result, str)):
        return result
    try:
        json.loads(result)
    except (ValueError, RecursionError):
        return f"{result}\n\n{count}"
    return result


def refusal(
    known: KnownTools, tool: Tool, effect: Effect, decision: Decision, rules: Rules, run_id: str
) -> ToolRefusal:
    budget: ToolBudget = decision["tools"]
    offered = known.latest_offer(run_id, including=tool.name)
    effects = {
        known.effect_of(known.find(name) or Tool(name), rules) or "destructive"
        for name in offered or known.all_names()
        if name != REQUEST_BUDGET
    }
    if offered is None and rules["tools"].get("read"):
        effects.add("read")
    allowed = [
        f"{other} tools"
        for other in ("read", *_CAPPED)
        if other in effects and (other not in budget or budget[other]["remaining"])
    ]
    allowed.append("finish")
    hint = f"{tool.name} did not run, and trying again will not help."
    # Approval raises the caps of a run and its scopes, never a standing budget's.
    if _can_request(rules, offered) and decision["refusal"]["scope"] != "standing":
        allowed.append(REQUEST_BUDGET)
        hint += f" If it is needed, call {REQUEST_BUDGET} and say why."
    hint += " When you finish, tell the user what is left undone."
    return ToolRefusal(
        {
            "error": "BudgetExhausted",
            "effect": effect,
            "budget": as_shown(budget[effect]),
            "allowed_next": allowed,
            "hint": hint,
        }
    )


def _can_request(rules: Rules, offered: list[str] | None) -> bool:
    return rules["approvals"] and (offered is None or REQUEST_BUDGET in offered)
