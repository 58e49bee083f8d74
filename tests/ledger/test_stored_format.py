import pytest

from outlay_sidecar.ledger.records import FORMAT_VERSION
from tests.ledger.stored_ledger import FOLDER, NOON, POLICY, RUN, THREAD, WORKER, restore
from tests.rig.agents import CENT, Agent, scope


@pytest.fixture
def redis_url(redis_server):
    redis_server.flush()
    return redis_server.url


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def reopened(request, sidecar, redis_server):
    restore(redis_server.client, FOLDER / f"format-{request.param}.json")
    started = sidecar(POLICY)
    started.set_clock(NOON + 1000)
    return started


def test_a_stored_ledger_is_read(reopened):
    agent = Agent(reopened)
    assert (agent.balance("ticket"), agent.balance("r")) == ((30, 40), (20, 40))
    assert agent.standing() == {("ever",): (30, 40), ("month", "acme"): (30, 40)}
    assert agent.events() == ["model_call", "tool_call", "approval_requested", "refused"]
    runs = {run["id"]: run for run in reopened.run("ticket")["children"]}
    assert (runs["finished"]["status"], runs["r"]["status"]) == ("ok", "awaiting_approval")
    assert [child["id"] for child in runs["r"]["children"]] == ["worker"]
    assert len(reopened.admin.get("/v1/history").json()["runs"]) == 1
    [ever] = reopened.admin.get("/v1/budgets?name=ever").json()["budgets"]
    assert (ever["limits"], ever["audit"][0]["who"]) == ({"max_cost_nanos": 901 * CENT}, "ops")
    assert 'model="house"' in reopened.admin.get("/metrics").text


def test_a_stored_ledger_is_continued(reopened):
    worker = Agent(reopened, THREAD | {"limits": {}}, RUN, WORKER)
    worker.settle({"id": "held"}, 4)
    worker.settle({"id": "upper-bound"}, 2)
    reopened.send("refund_tool", id="tool")
    reopened.admin.post("/v1/approvals/pending/approve", json={"who": "ops"}).raise_for_status()
    assert worker.send("remaining")["remaining"]["max_writes"] == 3

    assert [worker.spend(cents)["decision"] for cents in (184, 1)] == ["granted", "exhausted"]
    assert worker.standing() == {("ever",): (200, 0), ("month", "acme"): (200, 0)}
    run = reopened.run("r")
    assert (len(run["children"]), len(run["caps"]), run["upper_bound"]) == (1, 2, False)
    assert Agent(reopened, scope("run", "finished")).send("open")["decision"] == "granted"
    assert reopened.run("finished")["spent"]["turns"] == 1
