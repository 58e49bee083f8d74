"""What `outlay run` says about its run, before the command and after it."""

from typing import Any

from outlay.money import format_usd
from outlay_sidecar.cli.output import say
from outlay_sidecar.reports import formatting
from outlay_sidecar.schema.commands import command_with_id, grant_command
from outlay_sidecar.schema.wording import with_noun

_ENDINGS = {
    "ok": "finished",
    "failed": "failed",
    "running": "is still running",
    "budget_exhausted": "was stopped by its budget",
    "awaiting_approval": "is waiting for approval",
}


def report_kept_limits(run_id: str, asked: dict[str, int], stored: dict[str, int]) -> None:
    """A run that is opened again keeps the lower of its old and new limits."""
    kept = {name: cap for name, cap in stored.items() if cap < asked.get(name, cap)}
    if kept:
        difference = {name: asked[name] - cap for name, cap in kept.items()}
        say(
            f"run {run_id} keeps its lower limit: {formatting.limits(kept)}, plus any grants",
            f"To add the difference, use this once: `{grant_command(run_id, difference)}`",
        )


def report_no_budget(policy_has_budgets: bool, service: str) -> None:
    if policy_has_budgets:
        say(f"the policy enforces no budget on this run as a whole (service.name is {service}).")
    else:
        say(
            "no budget is set, so this run is only recorded.",
            "To set one, put a limit such as `--max-cost 2` before the command.",
        )


def report_spend(run: dict[str, Any], refusals: int, waits: int) -> None:
    lines = [f"run {run['id']} {_ENDINGS[run['status']]}. It has spent {_cost_and_cap(run)}."]
    if counts := formatting.amounts(run["spent"] | {"cost_nanos": 0, "turns": 0}):
        lines.append(counts)
    if refusals or waits:
        lines.append(f"{with_noun(refusals, 'refusal')}, {with_noun(waits, 'wait')} for room")
    lines += formatting.caveats(run)
    say(*lines, f"Details: {command_with_id('show', run['id'])}")
    # Under a nested `outlay run`, the program connects only to the inner run.
    if not run["connected"] and not run["children"]:
        say(
            "no guarded process connected, so nothing was limited or counted.",
            "Either the program made no model or tool call, or its calls were not guarded.",
            "Only Python is guarded, and not with -I, -E or -S, or with a cleared environment.",
        )


def _cost_and_cap(run: dict[str, Any]) -> str:
    enforced = [cap["limits"] for cap in run["caps"] if not cap["shadow"]]
    caps = [limits["max_cost_nanos"] for limits in enforced if "max_cost_nanos" in limits]
    cost = ("at most " if run["upper_bound"] else "") + format_usd(run["spent"]["cost_nanos"])
    return f"{cost} of {format_usd(min(caps))}" if caps else cost
