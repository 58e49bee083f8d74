import json
import os
import subprocess
import sys

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

import outlay
from outlay.money import format_usd
from tests.frameworks.crews import WAYS
from tests.rig.trees import finished_runs, flatten, refusal_of, requests_in
from tests.rig.web import under_uvicorn

POLICY = """
show_tool_budget: false
budgets:
  - {name: workers, scope: subagent, match: {name: researcher}, max_model_requests: 3}
"""
every_way = pytest.mark.parametrize("way", WAYS)
every_framework = pytest.mark.parametrize(
    "way", ["openai_agents-run", "langchain-invoke", "pydantic_ai-run"]
)


@every_way
def test_a_runaway_subagent_is_stopped_and_its_parent_carries_on(guarded, provider, way):
    ledger = guarded(POLICY)
    answer = WAYS[way]()

    assert "The subagent 'researcher' ran out of budget (max_model_requests)" in answer
    record = ledger.record()
    assert (requests_in(record), provider.calls) == ({"boss": 5, "boss/researcher": 3}, 5)
    assert [(scope["kind"], scope["status"]) for scope in flatten(record).values()] == [
        ("agent", "ok"),
        ("subagent", "budget_exhausted"),
    ]
    assert not any(ledger.run_id in repr(request) for request in provider.requests)


@every_way
def test_an_ancestors_limit_stops_the_parent_at_its_next_request(guarded, provider, way):
    ledger = guarded(
        "budgets: [{name: a, scope: agent, match: {name: boss}, max_model_requests: 3}]"
    )
    refusal = refusal_of(WAYS[way])
    assert (refusal.budget, refusal.scope, provider.calls) == ("a", "thread", 3)
    assert [row["event"] for row in ledger.record()["audit"]].count("refused") == 2


@every_way
def test_a_conversation_is_a_thread_whose_turns_are_its_invocations(guarded, way):
    ledger = guarded(POLICY + "  - {name: chats, scope: thread, match: {name: 'c*'}, max_turns: 2}")
    WAYS[way]("c1"), WAYS[way]("c1")
    refusal = refusal_of(WAYS[way], "c1")
    assert (refusal.budget, refusal.limit, refusal.run_id) == ("chats", "max_turns", ledger.run_id)
    assert requests_in(ledger.record()) == {"c1": 7, "c1/boss": 7, "c1/boss/researcher": 3}
    assert ledger.record()["spent"]["turns"] == 0


@every_framework
def test_a_later_run_of_a_conversation_has_fresh_agents_and_the_same_thread(guarded, provider, way):
    ledger = guarded(POLICY + "  - {name: chats, scope: thread, max_model_requests: 9}")
    WAYS[way]("c1")
    guarded(via=ledger)
    assert (refusal_of(WAYS[way], "c1").budget, provider.calls) == ("chats", 9)


@every_framework
def test_each_invocation_is_a_run_under_the_agent_boundary(guarded, way):
    ledger = guarded(POLICY + "run_boundary: agent", run_id=None)
    WAYS[way]("c1"), WAYS[way]("c1"), WAYS[way]()
    for run in finished_runs(ledger, 3):
        assert (run["status"], requests_in(run)) == ("ok", {"boss": 5, "boss/researcher": 3})
    thread = ledger.record("c1")
    assert (thread["spent"]["turns"], thread["spent"]["model_requests"]) == (2, 10)


@every_framework
@pytest.mark.parametrize("boundary", ["trace", "agent"])
def test_a_servers_agents_spend_their_requests_run_and_tenant(guarded, way, boundary):
    ledger = guarded(POLICY + f"run_boundary: {boundary}\ntrust_baggage: [tenant]", run_id=None)
    app = Starlette(routes=[Route("/", lambda _: PlainTextResponse(WAYS[way]()))])
    with under_uvicorn(app) as url:
        for tenant in "ab":
            httpx2.get(url, headers={"baggage": f"tenant={tenant}"}, timeout=60)
    for run, tenant in zip(finished_runs(ledger, 2), "ab", strict=True):
        assert run["attributes"] == {"tenant": tenant}
        assert requests_in(run) == {"boss": 5, "boss/researcher": 3}


@every_framework
def test_an_agent_inside_scopes_that_code_opened(guarded, way):
    ledger = guarded(POLICY + "run_boundary: agent", run_id=None)
    with outlay.run("job"):
        assert outlay.subagent("team").call(WAYS[way], "c1").status == "ok"
    [run] = finished_runs(ledger, 1)
    assert requests_in(run) == {"team": 5, "team/boss": 5, "team/boss/researcher": 3}


@every_framework
def test_an_unchanged_program_is_stopped_by_policy_and_shown(sidecar, provider, way):
    ledger = sidecar(POLICY)
    env = os.environ | ledger.env | {"OUTLAY_ADMIN_TOKEN": ledger.options.admin_token}

    def outlay_says(*arguments):
        command = [sys.executable, "-m", "outlay_sidecar", *arguments]
        return subprocess.check_output(command, env=env, text=True)

    program = [sys.executable, "-m", "tests.frameworks.crews", way]
    assert "ran out of budget" in outlay_says("run", "--run-id", "r1", "--", *program)
    lines = outlay_says("show", "r1").splitlines()
    tree = flatten(json.loads(outlay_says("show", "r1", "--json")))
    assert (list(tree), provider.calls) == (["boss", "boss/researcher"], 5)
    for agent in tree.values():
        cost = format_usd(agent["spent"]["cost_nanos"])
        assert any(agent["name"] in line and cost in line for line in lines)
