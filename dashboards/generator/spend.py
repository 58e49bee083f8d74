"""Where the money goes, and how full the standing budgets are."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from dashboards.generator.panels import USD, Panel, bars, figure, lines, meters, page, rows
from dashboards.generator.promql import (
    COST,
    IRREGULAR,
    RANGE,
    REQUESTS,
    STEP,
    TOKENS,
    TOOL_CALLS,
    once,
)

_COUNTER = "budget, counter, limit, mode"
_NAME = "{{budget}} {{counter}} {{limit}} ({{mode}})"
_CAP = once("outlay_standing_cap", _COUNTER)
_SPENT = once("outlay_standing_spent", _COUNTER)
_USED = f"{_SPENT} / ({_CAP} > 0)"
_START = once("outlay_standing_start_timestamp_seconds", "budget")
_RESET = once("outlay_standing_reset_timestamp_seconds", "budget")
_ELAPSED = f"(time() - {_START}) / ({_RESET} - {_START})"
_EXPECTED = f"{_USED} / on (ledger, budget) group_left () ({_ELAPSED})"


def dashboard() -> Dashboard:
    by_model = "agent_service, provider, model"
    by_state = once("outlay_standing_counters", "budget, limit, state")
    panels: list[Panel] = [
        figure(
            "Spend",
            "What the ledger charged in this period. If it is more than you expected, find the "
            "service and model below, then its runs with `outlay runs`.",
            COST.growth(RANGE),
            USD,
        ),
        figure(
            "Model requests",
            "Every attempt counts, retries included. If this grows faster than the work done, "
            "look for a loop and set `max_model_requests`.",
            REQUESTS.growth(RANGE),
        ),
        figure(
            "Tokens",
            "Input and output, with cache reads and reasoning. For a model without a price, cap "
            "these with `max_input_tokens` and `max_output_tokens`.",
            TOKENS.growth(RANGE),
        ),
        figure(
            "Charged at the worst case",
            "Requests whose usage never arrived, so their whole hold was charged. If there are "
            "many, look for crashes, timeouts and abandoned streams: spend is overstated.",
            IRREGULAR.growth(RANGE, where='kind="upper_bound"'),
        ),
        bars(
            "Spend by service",
            "After a step up, check that service's last release. A bar below zero is an earlier "
            "worst-case charge being corrected.",
            {"{{agent_service}}": COST.growth(STEP, "agent_service")},
            USD,
        ),
        bars(
            "Tokens by type",
            "Input that grows much faster than output means long contexts are being sent again. "
            "Trim the history, or cache the prompt.",
            {"{{type}}": TOKENS.growth(STEP, "type")},
        ),
        rows(
            "Spend by model",
            "Try a cheaper model for the top row first. Requests with no price are missing from "
            "spend: add the model under `models` in the policy.",
            {
                "Spend": COST.growth(RANGE, by_model),
                "Requests": REQUESTS.growth(RANGE, by_model),
                "No price": IRREGULAR.growth(RANGE, by_model, 'kind="unpriced"'),
            },
            {"Spend": USD},
        ),
        rows(
            "Tool calls",
            "Write and destructive calls. If a tool here only reads, list it under `tools.read` "
            "in the policy so that it stops using up the budget.",
            {
                outcome.capitalize(): TOOL_CALLS.growth(
                    RANGE, "agent_service, effect, tool", f'outcome="{outcome}"'
                )
                for outcome in ("charged", "refused", "refunded")
            },
        ),
        meters(
            "Standing budgets: used",
            "The fullest counters, whichever service is chosen. At 100% calls are refused until "
            "the reset: top one up with `outlay grant --budget`.",
            {_NAME: f"sort_desc(topk(10, {_USED}))"},
        ),
        meters(
            "Standing budgets: expected at the reset",
            "Use so far, carried on at the same pace to the end of the window. Above 100%, cut "
            "the use or raise the cap before it runs out. Early in a window this is noisy.",
            {_NAME: f"sort_desc(topk(10, {_EXPECTED}))"},
        ),
        rows(
            "Standing budgets: amounts",
            "The 20 fullest counters of each limit, with cost in dollars. `outlay budgets` lists "
            "the rest. If much is held, give requests a lower output limit.",
            {"Spent": _SPENT, "Held": once("outlay_standing_held", _COUNTER), "Cap": _CAP},
        ),
        lines(
            "Standing counters by state",
            "All counters; nearly spent means 90%. If many fill up in every window, the cap is "
            "too low for ordinary use: raise it in the policy.",
            {"{{budget}} {{limit}}: {{state}}": f"sum by (budget, limit, state) ({by_state})"},
        ),
    ]
    return page("spend", "Spend and budgets", "24h", panels)
