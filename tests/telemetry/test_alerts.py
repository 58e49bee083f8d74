import json
import re
import subprocess
import sys
import time

import yaml

from tests.rig.programs import eventually, outlay_run, require
from tests.telemetry.agents import MODELS, Agent, Page
from tests.telemetry.monitors import ALERTS, DOCS, alertmanager, prometheus, webhook

RULE_TESTS = ALERTS.with_name("alerts.test.yaml")
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
NAMES = {rule["alert"] for rule in RULES if "alert" in rule}

SHORT_LIVED_AGENT = """
import sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key="unused")
while True:
    client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])
"""


def test_the_rules_pass_their_promtool_tests():
    command = [require("promtool"), "test", "rules", RULE_TESTS]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_is_tested_both_silent_and_firing():
    tests = yaml.safe_load(RULE_TESTS.read_text())["tests"]
    cases = {(c["alertname"], "exp_alerts" in c) for test in tests for c in test["alert_rule_test"]}
    assert cases == {(name, firing) for name in NAMES for firing in (False, True)}


def test_each_alert_has_a_runbook_entry():
    assert set(re.findall(r"^## (Outlay\w+)", (DOCS / "runbooks.md").read_text(), re.M)) == NAMES
    for rule in RULES:
        if "alert" in rule:
            assert rule["annotations"]["runbook"] == f"docs/runbooks.md#{rule['alert'].lower()}"


def test_rules_and_docs_name_the_metrics_that_a_sidecar_reports(sidecar):
    budgets = "[{name: daily, scope: standing, window: day, max_cost: 1}]"
    served = sidecar(f"{MODELS}approvals: true\nbudgets: {budgets}")
    agent = Agent(served, max_writes=0)
    agent.settle(agent.reserve(1, 1)[0], 100, 100)
    agent.write(), agent.close(), agent.request_writes()
    reported = set(re.findall(r"^# TYPE (\w+)", Page(served).text, re.M))

    assert set(re.findall(r"(?<!:)\boutlay_\w+", ALERTS.read_text())) <= reported
    assert set(re.findall(r"`(outlay_\w+)`", (DOCS / "telemetry.md").read_text())) == reported


def test_the_first_exhaustion_of_a_short_lived_agent_reaches_a_webhook(sidecar, provider, tmp_path):
    alerts = []
    replicas = [sidecar(), sidecar()]
    with (
        webhook(lambda _, __, body: alerts.extend(json.loads(body)["alerts"])) as url,
        alertmanager(tmp_path, url) as port,
        prometheus(tmp_path, replicas, port) as server,
    ):
        server.wait_for_scrapes(len(replicas), time.time())
        assert not server.query("outlay_refusals_total")

        # Its own sidecar goes with it, and is never scraped.
        in_its_pod = sidecar(ledger_metrics=False)
        agent = outlay_run(
            ["--max-model-requests", "1"],
            [sys.executable, "-c", SHORT_LIVED_AGENT, f"{provider.url}/v1"],
            in_its_pod.env | {"OTEL_SERVICE_NAME": "nightly"},
        )
        in_its_pod.stop()
        assert "max_model_requests" in agent.stderr

        eventually(lambda: alerts, 60)
        server.wait_for_scrapes(len(replicas), time.time())
        assert len(server.query("outlay_refusals_total")) == 2
        assert len(server.query('ALERTS{alertstate="firing"}')) == 1

    [alert] = alerts
    assert alert["status"] == "firing"
    assert alert["labels"]["alertname"] == "OutlayBudgetExhausted"
    assert (
        alert["annotations"]["summary"] == "nightly was stopped by max_model_requests of one run."
    )
