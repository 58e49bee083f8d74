"""What budgets refused, and who is waiting for more."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from dashboards.generator.panels import SECONDS, SHARE, Panel, bars, figure, lines, page, rows
from dashboards.generator.promql import FINISHED, RANGE, REFUSED, SERVICE, STEP, once

_ENFORCED, _SHADOW = 'mode="enforce"', 'mode="shadow"'
_EXHAUSTED = 'status="budget_exhausted"'
_BUDGET = "agent_service, budget, scope, limit"
_LAST = f"outlay_refusal_last_timestamp_seconds{{{SERVICE}, {_ENFORCED}}}"
_AGE = f"time() - max by ({_BUDGET}) (max_over_time({_LAST}[$__range]))"
_PENDING = once(f"outlay_approvals_pending{{{SERVICE}}}", "agent_service")


def dashboard() -> Dashboard:
    panels: list[Panel] = [
        figure(
            "Requests refused",
            "Requests that a budget stopped, and replies that it cut short. Find the budget "
            "below, then read a run with `outlay show` to tell a runaway from a tight cap.",
            REFUSED.growth(RANGE, where=_ENFORCED),
        ),
        figure(
            "Runs exhausted",
            "Runs that ended at a cap. Find them with `outlay runs`; `outlay grant` tops one up.",
            FINISHED.growth(RANGE, where=_EXHAUSTED),
        ),
        figure(
            "Share of runs exhausted",
            "A cap set near the 95th percentile stops up to 5%. Well above that, the agent has "
            "changed or the cap is too low: run `outlay calibrate`.",
            f"{FINISHED.growth(RANGE, where=_EXHAUSTED)}\n/ ({FINISHED.growth(RANGE)} > 0)",
            SHARE,
            alarm_at=0.2,
        ),
        figure(
            "Would have been refused",
            "Requests that shadow budgets let through. When only runaways are left among them, "
            "remove `mode: shadow` to enforce the budget.",
            REFUSED.growth(RANGE, where=_SHADOW),
        ),
        bars(
            "Refusals by limit",
            "A burst on one limit after a release points to the release. A steady trickle points "
            "to the cap: calibrate it.",
            {
                "{{agent_service}} {{limit}}": REFUSED.growth(
                    STEP, "agent_service, limit", _ENFORCED
                )
            },
        ),
        bars(
            "Finished runs by status",
            "If failures rise with exhaustion, make the agent catch `BudgetExhausted` and stop "
            "with what it has.",
            {"{{status}}": FINISHED.growth(STEP, "status")},
        ),
        rows(
            "Refusals by budget",
            "An empty budget name is a limit from a flag or from code. Search the log for "
            "`outlay.budget.exhausted` to get each run and trace id.",
            {
                "Refused": f"{REFUSED.growth(RANGE, _BUDGET, _ENFORCED)} > 0",
                "Since the last": f"{_AGE} < {RANGE.seconds}",
            },
            {"Since the last": SECONDS},
        ),
        rows(
            "Other outcomes",
            "shadow: would have been refused. busy: gave up waiting for other calls' holds, so "
            "lower their output limits. unenforceable: add the model's price or limits to the "
            "policy. fail_open: sent unchecked while the sidecar was down.",
            {"Requests": REFUSED.growth(RANGE, f"{_BUDGET}, mode", 'mode!="enforce"') + " > 0"},
        ),
        figure(
            "Approvals waiting",
            "Agents that have asked for more tool calls. Read their reasons with "
            "`outlay approvals`, then `outlay approve` or `outlay deny`.",
            f"sum({_PENDING})",
            alarm_at=1,
        ).height(8),
        figure(
            "Longest wait for approval",
            "An unanswered request times out, and its run stays at its cap. If waits are long, "
            "set the policy's approval webhook so that someone is told.",
            f"time() - min(outlay_approval_oldest_timestamp_seconds{{{SERVICE}}})",
            SECONDS,
            alarm_at=300,
        ).height(8),
        lines(
            "Approvals waiting, by service",
            "If one service keeps asking and you keep agreeing, raise its cap, or let the policy "
            "approve up to a ceiling.",
            {"{{agent_service}}": f"sum by (agent_service) ({_PENDING})"},
        ),
    ]
    return page("exhaustion", "Exhaustion and approvals", "24h", panels)
