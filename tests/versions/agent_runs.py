"""Runs the programs of `agent_scenarios.py`, plays their model, and says what should happen."""

import json
import re
from collections import Counter
from pathlib import Path

from tests.rig.programs import outlay_run
from tests.rig.provider import Answer
from tests.rig.trees import requests_in
from tests.versions.ranges import RANGES

# Each of the model's replies costs a cent.
PRICES = """
models:
  house: {usd_per_mtok: {input: 0, output: 1000}, context_window: 100000, max_output_tokens: 8192}
"""
TOOLS = "tools: {read: [search, research], write: [send_email, refund]}\n"
AGENT_BUDGET = "budgets: [{name: loner, scope: agent, max_model_requests: 2}]\n"
POLICY = f"""{PRICES}{TOOLS}
approvals: {{auto_approve_up_to: {{max_writes: 2}}}}
budgets:
  - {{name: loner, scope: agent, match: {{name: loner}}, max_model_requests: 2}}
  - {{name: helper, scope: subagent, match: {{name: researcher}}, max_model_requests: 2}}
  - {{name: chats, scope: thread, max_turns: 2}}
"""

_EMAIL, _POST = ("send_email", {"to": "a"}), ("post", {"text": "b"})
_MORE = "request_budget", {"reason": "One more to tell.", "amount": 1, "effect": "write"}
_SEARCHES = 9 * [("search", {})]

# By scenario, the tool calls that the model makes, one in each reply.
_CALLS = {
    "writes": [_EMAIL, _EMAIL, _MORE, _POST, _POST],
    "keys": [("refund", {"order_id": order_id}) for order_id in "aab"],
    "endless": _SEARCHES,
    "subagent": [("research", {})],
    "thread": [],
    "unknown": [("launch_rocket", {})],
    "functions": [_EMAIL],
    "output": [("Ticket", {})],
    "subgraph": _SEARCHES,
    "interrupt": [_EMAIL],
    "handoff": [("transfer_to_researcher", {})],
    "mcp": [("mail", {"to": "a"}), ("mail", {"to": "b"}), ("look", {})],
}
_RESULTS = re.compile(
    r"BudgetExhausted|approved|'researcher' ran out of budget|not a valid tool"
    r"|\b(sent|posted|refunded|duplicate|nothing)\b"
)


def _outcome(answer, requests, tree, *, acted=0, writes=0):
    """`requests` is the provider's own count, and `tree` the ledger's, for each scope."""
    return {
        "answer": answer,
        "requests": requests,
        "tree": tree,
        "acted": acted,
        "tools": {"writes": writes, "destructive": 0},
    }


EXPECTED = {
    "writes": _outcome(
        "sent, BudgetExhausted, approved, posted, BudgetExhausted",
        6,
        {"clerk": 6},
        acted=2,
        writes=2,
    ),
    "keys": _outcome("refunded, duplicate, refunded", 4, {"clerk": 4}, acted=2, writes=2),
    "endless": _outcome("refused by max_model_requests", 2, {"loner": 2}),
    "subagent": _outcome("'researcher' ran out of budget", 4, {"boss": 4, "boss/researcher": 2}),
    "thread": _outcome("refused by max_turns", 2, {"chat": 2, "chat/clerk": 2}),
    "unknown": _outcome("not a valid tool", 2, {"clerk": 2}),
    "functions": _outcome("BudgetExhausted", 2, {"clerk": 2}),
    "output": _outcome({}, 1, {}),
    "subgraph": _outcome("budget_exhausted:", 2, {"team": 2, "team/researcher": 2}),
    "interrupt": _outcome("sent", 2, {"chat": 2, "chat/clerk": 2}, acted=1, writes=1),
    "handoff": _outcome("refused by max_model_requests", 3, {"triage": 3, "triage/researcher": 2}),
    "mcp": _outcome("sent, BudgetExhausted, nothing", 4, {"clerk": 4}, acted=1, writes=1),
}
COMMON = ["writes", "keys", "endless", "subagent", "thread"]


def _run_id(request):
    return request.body["messages"][0]["content"]


def _play(request):
    """Makes the scenario's next call. After the last, it repeats the gist of each result."""
    run_id, messages = _run_id(request), request.body["messages"]
    offered = [tool["function"]["name"] for tool in request.body.get("tools", ())]
    scenario = run_id.partition(".")[2]
    is_researcher = scenario in ("subagent", "handoff") and "search" in offered
    calls = _SEARCHES if is_researcher else _CALLS[scenario]
    results = [str(each["content"]) for each in messages if each["role"] in ("tool", "function")]
    if len(results) < len(calls):
        name, arguments = calls[len(results)]
        if name == "research":
            arguments = {"input": run_id}
        if "functions" in request.body:
            return _function_call(name, arguments)
        if name != "request_budget" or name in offered:
            return Answer("", tool_calls=[(name, arguments)], output_tokens=10)
    gist = (found[0] if (found := _RESULTS.search(result)) else result for result in results)
    return Answer(", ".join(gist) or "Hello.", output_tokens=10)


def _function_call(name, arguments):
    call = {"name": name, "arguments": json.dumps(arguments)}
    message = {"role": "assistant", "content": None, "function_call": call}
    choice = {"index": 0, "message": message, "finish_reason": "function_call"}
    usage = {"prompt_tokens": 1, "completion_tokens": 10, "total_tokens": 11}
    return Answer(json={"model": "house", "choices": [choice], "usage": usage})


class Program:
    """One run of a program under `outlay run`, with its log and its outcomes by run id."""

    def __init__(self, ledger, provider, python, file, cases, *flags):
        provider.script = _play
        command = [python, Path(__file__).with_name(file), *cases]
        done = outlay_run(flags, command, provider.env | ledger.env)
        assert done.stdout.startswith("{"), done.stderr
        self.log = done.stderr
        self.outcomes = json.loads(done.stdout)
        requests = Counter(map(_run_id, provider.requests))
        for run_id, outcome in self.outcomes.items():
            record = ledger.run(run_id)
            tree = requests_in(record)
            outcome["requests"] = requests[run_id]
            outcome["tree"] = {path.replace(f"-{run_id}", ""): tree[path] for path in tree}
            outcome["tools"] = {name: record["spent"][name] for name in ("writes", "destructive")}


def cases(ways, scenarios):
    return [f"{way}.{scenario}" for way in ways for scenario in scenarios]


def expected(run_ids):
    return {run_id: EXPECTED[run_id.partition(".")[2]] for run_id in run_ids}


def assert_stopped_at_three_cents(outcome):
    assert (outcome["answer"], outcome["requests"]) == ("refused by max_cost_nanos", 3), outcome


def assert_refused_for_version(outcome, feature, distribution):
    """The error names the releases that work, and came before the agent had spent anything."""
    assert outcome["answer"].startswith(f"BudgetUnenforceable: Outlay cannot enforce {feature}"), (
        outcome
    )
    assert outcome["answer"].endswith(f"pip install '{distribution}{RANGES[distribution]}'"), (
        outcome
    )
    assert (outcome["requests"], outcome["acted"]) == (0, 0), outcome
