"""What a refusal tells people to do. Each command in it works as it is written."""

from outlay.money import NANOS_PER_USD, format_usd
from outlay.protocol import LARGEST_AMOUNT
from outlay_sidecar.ledger.plans import Plan
from outlay_sidecar.ledger.records import About
from outlay_sidecar.ledger.results import Obstacle
from outlay_sidecar.policy.model import LONGEST_WAIT_MS, Policy
from outlay_sidecar.schema.commands import grant_command, limit_flag, limit_value, shell_word
from outlay_sidecar.schema.messages import Scope
from outlay_sidecar.schema.wording import iso_time, written

_CENT = NANOS_PER_USD // 100


def for_standing(about: About, obstacle: Obstacle) -> str:
    # Many runs share this budget, so the suggested top-up is a small part of it.
    add = {f"max_{obstacle.measure}": _top_up(obstacle, obstacle.cap // 10)}
    counter = ["--budget", about.name]
    for pair in about.attributes.items():
        counter += ["--by", "=".join(pair)]
    reset = f"It resets at {iso_time(about.resets_ms)}. " if about.resets_ms else ""
    return f"{reset}To allow more now: `{grant_command(counter, add)}`."


def for_scope(owner: Scope, obstacle: Obstacle) -> str:
    limit, more = f"max_{obstacle.measure}", _top_up(obstacle, obstacle.cap)
    higher = _with_higher_limit(owner, obstacle, min(obstacle.cap + more, LARGEST_AMOUNT))
    # The clock runs on while a person reads this, so no top-up of time is sure to be enough.
    if owner.kind not in ("run", "thread") or obstacle.measure == "wall_ms":
        return f"To allow more, {higher}."
    top_up = f"top up this {owner.kind} with `{grant_command(owner.id, {limit: more})}`"
    if owner.launch and owner.launch.named and not obstacle.budget:
        return f"To allow more, {top_up}{_to_resume(owner)}."
    return f"To allow more, {higher}. Or {top_up}{_to_resume(owner)}."


def _top_up(obstacle: Obstacle, at_least: int) -> int:
    """An amount that makes room for the refused request. Money is rounded up to a cent."""
    amount = max(at_least, obstacle.observed - min(obstacle.spent, obstacle.cap), 1)
    if obstacle.measure == "cost_nanos":
        amount += -amount % _CENT
    return min(amount, LARGEST_AMOUNT)


def _with_higher_limit(owner: Scope, obstacle: Obstacle, higher: int) -> str:
    """A scope keeps the lowest limit that it was opened with, so a higher one needs a new scope."""
    limit, key = f"max_{obstacle.measure}", written(obstacle.measure)
    if obstacle.budget:
        return f"raise that budget's `{key}` in the policy"
    if owner.launch:
        and_id = " and a new `--run-id`" if owner.launch.named else ""
        return (
            f"run the command again with the limit changed to `{limit_flag(limit, higher)}`{and_id}"
        )
    argument = f"`{key}={limit_value(limit, higher)}`"
    if owner.kind in ("run", "thread"):
        return f"open a new {owner.kind} with {argument}"
    return f"open the {owner.kind} with {argument} and a new `id`"


def _to_resume(owner: Scope) -> str:
    """A top-up is for one run, so it helps only work that is done under that run's id."""
    if owner.kind == "thread":
        return ""
    if owner.launch and owner.launch.named:
        return ", and run the same command again"
    if owner.launch:
        return f", and resume it by adding `--run-id {shell_word(owner.id)}` to `outlay run`"
    if owner.process:
        return (
            f", and resume it by starting the program with `OUTLAY_RUN_ID={shell_word(owner.id)}`"
        )
    return f", and resume it with `outlay.run({owner.id!r})`"


def for_busy(policy: Policy, takes_flags: bool) -> str:
    longer = min(max(2 * policy.max_wait_ms, Policy.max_wait_ms), LONGEST_WAIT_MS)
    flag = f", or `outlay run --max-wait-ms {longer}`" if takes_flags else ""
    return (
        "Try again, give requests a lower output limit, or wait longer: "
        f"`max_wait_ms: {longer}` in the policy{flag}."
    )


def for_no_worst_case(plan: Plan) -> str:
    """The hold that it suggests leaves room under the cost limits, or it would be refused too."""
    limits = [target.limits for target in plan.targets]
    limits += [rule.limits for target in plan.targets for rule in target.rules if not rule.shadow]
    quarters = (each["cost_nanos"] // 4 for each in limits if "cost_nanos" in each)
    hold = format_usd(max(min([NANOS_PER_USD, *quarters]), 1)).removeprefix("$")
    return (
        "Put a use limit on the request where the provider has one, or hold what such a call may "
        f"cost, as in `unbounded_hold: {hold}` in the policy, or "
        f"`outlay run --unbounded-hold {hold}`."
    )


def for_no_approvals(takes_flags: bool) -> str:
    flag = ", or use `outlay run --approvals`" if takes_flags else ""
    return f"Add `approvals: true` to the policy{flag}."
