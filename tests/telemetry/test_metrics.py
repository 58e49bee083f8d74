import json
import logging
import subprocess
import sys
import time
from pathlib import Path

import pytest

from outlay_sidecar.telemetry import ledger_metrics
from tests.rig.programs import eventually, require
from tests.rig.servers import RedisServer
from tests.telemetry.agents import MODELS, Agent, Page

ROOT = Path(__file__).parents[2]
DAY_MS = 86_400_000
PER_TENANT = """
budgets:
  - {name: tenant, scope: standing, by: [tenant], max_cost: 0.01}
"""
AWKWARD = 'a"b\\c\nd\x1b[2J\u202e{{x}}'


def spend(page, **labels):
    charged = page.total("outlay_cost_charged_usd_total", **labels)
    return round((charged - page.total("outlay_cost_returned_usd_total", **labels)) * 1e9)


def test_replicas_report_the_same_totals_after_the_sidecar_that_counted_them_has_gone(sidecar):
    short_lived = sidecar(MODELS, ledger_metrics=False)
    agent = Agent(short_lived, max_model_requests=2)
    assert [agent.call() for _ in range(3)] == ["granted", "granted", "exhausted"]
    agent.write()
    agent.close()
    assert not [s for s in Page(short_lived).samples if "ledger" in s.labels]
    short_lived.stop()

    first, second = Page(sidecar(MODELS)), Page(sidecar(MODELS))
    of_ledger = [[s for s in page.samples if "ledger" in s.labels] for page in (first, second)]
    assert of_ledger[0] == of_ledger[1]
    assert spend(first, agent_service="support", model="small") == 2_400_000
    assert first.total("outlay_tokens_charged_total", type="output") == 200
    assert first.total("outlay_refusals_total", limit="max_model_requests", mode="enforce") == 1
    assert first.total("outlay_runs_total", status="budget_exhausted") == 1
    assert first.total("outlay_tool_calls_total", tool="send_email", outcome="charged") == 1


def test_a_corrected_upper_bound_lowers_spend_but_no_counter(sidecar):
    served = sidecar(MODELS)
    agent = Agent(served)
    call, _ = agent.reserve(5000, 1000)
    assert Page(served).total("outlay_holds") == 1
    served.send("settle", id=call)
    before = Page(served)
    agent.settle(call, 100, 10)
    after = Page(served)

    assert (spend(before), spend(after)) == (7_000_000, 120_000)
    assert served.run(agent.id)["spent"]["cost_nanos"] == 120_000
    assert after.total("outlay_irregular_charges_total", kind="upper_bound") == 1
    assert after.total("outlay_holds") == 0
    for sample in before.samples:
        if sample.name.endswith("_total"):
            assert after.total(sample.name, **sample.labels) >= sample.value


def test_runs_fall_in_the_buckets_of_what_they_used(sidecar):
    served = sidecar(MODELS + "budgets: [{name: each, scope: run, max_cost: 2.5}]")
    for writes, tokens in ((0, 1500), (6, 1501), (11, 900_000)):
        agent = Agent(served)
        agent.call(tokens, 0)
        for _ in range(writes):
            agent.write()
        agent.close()

    page = Page(served)

    def up_to(limit, *bounds):
        return [page.total("outlay_run_usage_bucket", limit=limit, le=le) for le in bounds]

    assert up_to("max_writes", "0", "5", "6", "10", "15") == [1, 1, 2, 2, 3]
    assert up_to("max_cost", "0.001", "0.0015", "0.002", "0.7", "1.0") == [0, 1, 2, 2, 3]
    assert page.total("outlay_run_usage_sum", limit="max_cost") == 0.903001
    assert page.total("outlay_run_cap", limit="max_cost") == 2.5


def test_a_flood_of_names_is_bounded_and_loses_neither_money_nor_alerts(sidecar):
    served = sidecar(MODELS)
    noisy = Agent(served, "noisy")
    for number in range(420):
        noisy.call(1, 0, model=f"model-{number}")
        noisy.write(f"tool-{number}")
    Agent(served, "latecomer").call(1, 0)
    for number in range(520):
        agent = Agent(served, f"service-{number}", max_model_requests=1)
        agent.call(1, 0)
        agent.call(1, 0)
        agent.close(report=False)

    page = Page(served)
    assert spend(page) == (420 + 1 + 520) * 1000
    assert spend(page, agent_service="latecomer", model="other") == 1000
    assert len(page.find("outlay_model_requests_total")) <= 501
    assert page.total("outlay_tool_calls_total", effect="write", tool="other") > 0
    assert page.total("outlay_refusals_total", mode="enforce", limit="max_model_requests") == 520
    assert page.find("outlay_refusal_last_timestamp_seconds", agent_service="other", mode="enforce")
    services = page.values("outlay_run_usage_count", "agent_service")
    assert len(services) == ledger_metrics.MAX_HISTOGRAM_SERVICES + 1
    assert page.total("outlay_run_usage_count", limit="max_cost") == 520

    served.set_clock(int(time.time() * 1000) + 31 * DAY_MS)
    Agent(served, "later").call(1, 0, model="new")
    eventually(lambda: 'model="new"' in Page(served).text)
    assert 'model="model-1"' not in Page(served).text


def test_shards_add_up(sidecar):
    served = sidecar(MODELS + "shard_by: tenant")
    for number in range(12):
        agent = Agent(served, attributes={"tenant": f"t{number}"}, max_model_requests=number + 1)
        agent.call()
        agent.close()
    page = Page(served)
    assert len(page.find("outlay_cost_charged_usd_total")) == 1
    assert spend(page) == 12 * 1_200_000
    assert page.total("outlay_run_usage_bucket", limit="max_model_requests", le="1") == 12
    assert page.total("outlay_run_cap", limit="max_model_requests") <= 12
    assert page.total("outlay_usage_first_timestamp_seconds") == pytest.approx(time.time(), abs=300)


def test_every_standing_counter_is_counted_and_the_fullest_are_named(sidecar):
    served = sidecar(MODELS + PER_TENANT)
    for number in range(1, 51):
        Agent(served, attributes={"tenant": f"t{number}"}).call(200 * number, 0)
    page = Page(served)
    named = page.values("outlay_standing_spent", "counter")
    assert named == {f"tenant=t{50 - n}" for n in range(ledger_metrics.MAX_NAMED_COUNTERS)}
    assert page.total("outlay_standing_spent", counter="tenant=t45") == 0.009
    assert page.total("outlay_standing_cap", counter="tenant=t45") == 0.01
    states = {s.labels["state"]: s.value for s in page.find("outlay_standing_counters")}
    assert states == {"ok": 44, "nearly_spent": 5, "spent": 1}


def test_waits_problems_and_approvals_are_counted(sidecar):
    served = sidecar(MODELS + "approvals: true")
    agent = Agent(served, max_writes=0)
    agent.call(waited_ms=700)
    served.send("reserve", context={"scopes": []}, id="x", demand={})
    served.send("remaining", context={"scopes": []})
    agent.request_writes()
    page = Page(served)
    assert page.total("outlay_wait_duration_seconds_sum", outcome="granted") == 0.7
    assert page.total("outlay_decision_duration_seconds_count", op="reserve") == 1
    assert page.total("outlay_problems_total", error="invalid") >= 1
    assert page.total("outlay_approvals_pending", agent_service="support") == 1
    assert page.total("outlay_approval_events_total", status="pending") == 1


def test_health_is_reported_without_the_store_and_with_a_broken_policy(sidecar, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(PER_TENANT)
    store = RedisServer(tmp_path)
    try:
        served = sidecar(policy, redis_url=store.url)
        page = Page(served)
        assert (page.total("outlay_store_up"), page.total("outlay_policy_valid")) == (1, 1)
        policy.write_text("budgets: [{nam: x}]")
    finally:
        store.stop()
    eventually(lambda: Page(served).total("outlay_policy_valid") == 0)
    page = Page(served)
    assert page.total("outlay_store_up") == 0
    assert not page.find("outlay_holds")


def test_users_text_stays_text_in_metrics_and_logs(sidecar, caplog):
    served = sidecar(MODELS + PER_TENANT)
    agent = Agent(served, AWKWARD, {"tenant": AWKWARD}, max_writes=0)
    for number in range(60):  # enough for a metric to be written in several pieces
        agent.call(1, 0, model=f"{AWKWARD}{number}")
    with caplog.at_level(logging.INFO, "outlay.events"):
        agent.write(AWKWARD, traceparent=f"00-{'ab' * 16}-{'cd' * 8}-01")
    agent.close()

    [line] = [record.getMessage() for record in caplog.records if record.name == "outlay.events"]
    assert line.isascii() and line.isprintable()
    name, fields = line.split(" ", 1)
    assert name == "outlay.budget.exhausted"
    assert json.loads(fields).items() >= {
        ("outlay.run.id", agent.id),
        ("outlay.budget.limit", "max_writes"),
        ("gen_ai.tool.name", AWKWARD),
        ("trace_id", "ab" * 16),
    }
    page = Page(served)
    assert page.values("outlay_tool_calls_total", "tool") == {AWKWARD}
    check = [require("promtool"), "check", "metrics"]
    result = subprocess.run(check, input=page.text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_no_exporter_is_imported_until_it_is_needed(redis_url):
    program = (
        "import sys; from tests.rig.servers import Sidecar\n"
        "served = Sidecar(sys.argv[1]); served.send('hello'); served.stop()\n"
        "heavy = ('opentelemetry.exporter', 'opentelemetry.sdk.trace', 'grpc', 'prometheus')\n"
        "print([name for name in sys.modules if name.startswith(heavy)])"
    )
    command = [sys.executable, "-c", program, redis_url]
    assert subprocess.check_output(command, text=True, cwd=ROOT) == "[]\n"
