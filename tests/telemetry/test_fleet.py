"""A simulated fleet, two sidecars on one ledger, and a real Prometheus that starts late."""

import json
import random
import re
import time
from collections import Counter
from contextlib import ExitStack
from math import isfinite
from types import SimpleNamespace

import pytest

from dashboards.generator import FOLDER
from tests.rig.servers import RedisServer, Sidecar
from tests.telemetry.agents import MODELS, Agent
from tests.telemetry.monitors import DOCS, prometheus

POLICY = f"""{MODELS}
approvals: true
budgets:
  - {{name: each, scope: run, max_cost: 0.05, max_writes: 4}}
  - {{name: trial, scope: run, max_model_requests: 3, mode: shadow}}
  - {{name: monthly, scope: standing, by: [tenant], window: month, max_cost: 5}}
"""
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
HOUR_S = 3600


def wave(sidecars, services, seed):
    """Ordinary runs, and one of each mishap. Gives the runs as the ledger recorded them."""
    chance, agents = random.Random(seed), []

    def start(service):
        tenant = {"tenant": chance.choice(["acme", "globex"])}
        agents.append(Agent(chance.choice(sidecars), service, tenant))
        return agents[-1]

    for _ in range(25):
        agent = start(chance.choice(services))
        for _ in range(chance.randint(1, 6)):
            agent.call(chance.randint(1000, 15_000), 150, model=chance.choice(["small", "large"]))
        for _ in range(chance.randint(0, 5)):
            agent.write()
        agent.close(status=chance.choice(["ok", "ok", "ok", "failed"]))

    unlucky = start(services[0])
    corrected, _ = unlucky.reserve()
    for call in (corrected, unlucky.reserve()[0]):
        unlucky.sidecar.send("settle", id=call)
    unlucky.settle(corrected, 17, 3)
    unlucky.settle(unlucky.reserve(10, 10)[0], 500, 10)
    unlucky.call(waited_ms=300)
    unlucky.call(already_sent=True)
    unlucky.call(demand={"unbounded": "a batch"})
    unlucky.close()
    return [sidecars[0].run(agent.id) for agent in agents]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with ExitStack() as stack:
        store = RedisServer(folder)
        stack.callback(store.stop)
        sidecars = [Sidecar(store.url, POLICY)]
        stack.callback(sidecars[0].stop)
        sidecars[0].set_clock(int((time.time() - 3 * HOUR_S) * 1000))
        before_prometheus = wave(sidecars, ["support"], seed=1)
        sidecars[0].set_clock(None)
        sidecars.append(Sidecar(store.url, POLICY))
        stack.callback(sidecars[1].stop)
        server = stack.enter_context(prometheus(folder, sidecars))

        def scraped():
            # The first scrape may be of a page that was begun earlier.
            for _ in range(2):
                server.wait_for_scrapes(len(sidecars), time.time())
            return time.time()

        scraped()
        first = wave(sidecars, ["support", "research"], seed=2)
        between = scraped()
        second = wave(sidecars, ["support", "research", "billing"], seed=3)
        waiting = Agent(sidecars[0], "billing", {"tenant": "acme"})
        waiting.reserve()
        waiting.request_writes()
        yield SimpleNamespace(
            prometheus=server,
            sidecar=sidecars[0],
            before_prometheus=before_prometheus,
            first=first,
            second=second,
            between=between,
            now=scraped(),
        )


def ask(fleet, target, since_s=HOUR_S, **chosen):
    """Sends a query as Grafana would, with its variables filled in."""
    milliseconds = round(since_s * 1000)
    variables = {"service": ".*", "limit": "max_cost", "candidate": "0.03", **chosen}
    variables |= {"__range": f"{milliseconds}ms", "__range_ms": milliseconds}
    variables |= {"__interval": "2m", "__interval_ms": 120_000, "__rate_interval": "1m"}
    query = re.sub(r"\$(\w+)", lambda found: str(variables[found[1]]), target["expr"])
    if target.get("instant"):
        series = fleet.prometheus.query(query, time=fleet.now)
        return [(each["metric"], float(each["value"][1])) for each in series]
    series = fleet.prometheus.query(query, start=fleet.now - 600, end=fleet.now, step=120)
    return [(each["metric"], float(each["values"][-1][1])) for each in series]


def targets(dashboard, title):
    [panel] = [p for p in DASHBOARDS[f"outlay-{dashboard}"]["panels"] if p["title"] == title]
    return panel["targets"]


def shown(fleet, dashboard, title, by=None, column=0, **chosen):
    answer = ask(fleet, targets(dashboard, title)[column], **chosen)
    if by:
        return {labels[by]: value for labels, value in answer if value}
    [(_, value)] = answer
    return value


def nanos(dollars):
    return round(dollars * 1e9)


def spent(runs, measure):
    return sum(run["spent"][measure] for run in runs)


def rows(runs, event):
    return [row for run in runs for row in run["audit"] if row["event"] == event]


def times(runs, event):
    return sum(row.get("count", 1) for row in rows(runs, event))


def test_every_query_of_every_panel_returns_data(fleet):
    empty = [
        (name, panel["title"], target["refId"])
        for name, dashboard in DASHBOARDS.items()
        for panel in dashboard["panels"]
        for target in panel["targets"]
        if not any(isfinite(value) for _, value in ask(fleet, target))
    ]
    assert len(DASHBOARDS) == 4
    assert not empty


def test_every_variable_has_choices_that_include_its_default(fleet):
    for variable in DASHBOARDS["outlay-calibration"]["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found = fleet.prometheus.query(series.replace("$limit", "max_cost"))
        default = variable["current"]["value"].replace("$__all", "billing")
        assert default in {each["metric"][label] for each in found}


@pytest.mark.parametrize("period", ["since Prometheus started", "the second wave"])
def test_spend_and_exhaustion_equal_the_ledger(fleet, period):
    runs, since_s = fleet.first + fleet.second, HOUR_S
    if period == "the second wave":
        runs, since_s = fleet.second, fleet.now - fleet.between
    exhausted = [run for run in runs if run["status"] == "budget_exhausted"]
    assert exhausted and spent(fleet.before_prometheus, "cost_nanos")

    def figure(dashboard, title, **chosen):
        return shown(fleet, dashboard, title, since_s=since_s, **chosen)

    assert nanos(figure("spend", "Spend")) == spent(runs, "cost_nanos")
    assert figure("spend", "Model requests") == spent(runs, "model_requests")
    assert figure("spend", "Tokens") == spent(runs, "input_tokens") + spent(runs, "output_tokens")
    assert figure("exhaustion", "Requests refused") == times(runs, "refused")
    assert figure("exhaustion", "Would have been refused") == times(runs, "would_refuse")
    assert figure("exhaustion", "Runs exhausted") == len(exhausted)
    assert figure("exhaustion", "Share of runs exhausted") == len(exhausted) / len(runs)
    billing = [run for run in runs if run["service"] == "billing"]
    assert nanos(figure("spend", "Spend", service="billing")) == spent(billing, "cost_nanos")


def test_the_bars_equal_the_ledger(fleet):
    runs, by_service = fleet.first + fleet.second, Counter()
    for run in runs:
        by_service[run["service"]] += run["spent"]["cost_nanos"]
    bars = shown(fleet, "spend", "Spend by service", by="agent_service")
    assert {service: nanos(dollars) for service, dollars in bars.items()} == by_service
    by_status = Counter(run["status"] for run in runs)
    assert shown(fleet, "exhaustion", "Finished runs by status", by="status") == by_status


def test_standing_budgets_and_approvals_equal_the_ledger(fleet):
    budgets = fleet.sidecar.admin.get("/v1/budgets").json()["budgets"]
    for column, balance in enumerate(("spent", "held")):
        amounts = shown(fleet, "spend", "Standing budgets: amounts", "counter", column)
        assert {counter: nanos(dollars) for counter, dollars in amounts.items()} == {
            f"tenant={budget['by']['tenant']}": budget[balance]["cost_nanos"]
            for budget in budgets
            if budget[balance]["cost_nanos"]
        }
    assert shown(fleet, "exhaustion", "Approvals waiting") == 1
    assert shown(fleet, "health", "Requests holding budget") == 1
    assert shown(fleet, "health", "Sidecars reporting") == 2


def test_calibration_agrees_with_the_recorded_runs(fleet):
    runs = fleet.first + fleet.second
    dearer = [run for run in runs if run["spent"]["cost_nanos"] > 30_000_000]
    share = shown(fleet, "calibration", "Runs above the candidate cap")
    assert dearer and share == pytest.approx(len(dearer) / len(runs))
    stopped = shown(fleet, "calibration", "Share of runs that each cap would stop", by="le")
    assert stopped["0.03"] == share
    requests = sorted(run["spent"]["model_requests"] for run in runs)
    p95 = shown(fleet, "calibration", "95th percentile of $limit", limit="max_model_requests")
    assert p95 == requests[int(0.95 * len(runs))]


def test_the_query_in_the_docs_gives_all_spend(fleet):
    [query] = re.findall(r"```promql(.*?)```", (DOCS / "telemetry.md").read_text(), re.S)
    dollars = sum(value for _, value in ask(fleet, {"expr": query, "instant": True}))
    runs = fleet.before_prometheus + fleet.first + fleet.second
    assert nanos(dollars) == spent(runs, "cost_nanos")
