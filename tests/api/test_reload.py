from tests.rig.agents import CENT, HOUSE_MODEL, Agent
from tests.rig.programs import eventually
from tests.telemetry.agents import Page


def policy(dollars):
    return f"""{HOUSE_MODEL}
budgets:
  - {{name: each-run, scope: run, max_cost: {dollars}}}
  - {{name: monthly, scope: standing, window: month, max_cost: {dollars}}}
"""


def test_a_changed_limit_keeps_the_counts_and_a_broken_file_keeps_the_last_good_policy(
    sidecar, tmp_path, caplog
):
    file = tmp_path / "policy.yaml"
    file.write_text(policy(1))
    agent = Agent(sidecar(file))
    agent.spend(100)
    assert agent.spend(50)["decision"] == "exhausted"

    file.write_text(policy(1.5))
    eventually(lambda: agent.spend(50)["decision"] == "granted")
    assert (agent.balance(), agent.standing()) == ((150, 0), {("monthly",): (150, 0)})
    assert agent.sidecar.run("r")["caps"][0]["limits"] == {"max_cost_nanos": 1_500_000_000}

    file.write_text(policy(9).replace("max_cost", "max_cots"))
    eventually(lambda: "max_cots" in caplog.text)
    assert agent.spend(1)["decision"] == "exhausted"


def test_a_reload_that_would_change_the_shards_is_in_force_nowhere(sidecar, tmp_path, caplog):
    by_tenant = HOUSE_MODEL + "budgets: [{name: t, scope: standing, by: [tenant], max_cost: %d}]\n"
    file = tmp_path / "policy.yaml"
    file.write_text(by_tenant % 1)
    running = sidecar(file)
    agent = Agent(running, tenant="acme")
    agent.spend(100)

    file.write_text("shard_by: tenant\n" + by_tenant % 500)
    eventually(lambda: "shard_by cannot change" in caplog.text)
    page, [counter] = Page(running), running.admin.get("/v1/budgets").json()["budgets"]
    assert (page.total("outlay_standing_cap"), page.total("outlay_policy_valid")) == (1, 0)
    assert counter["limits"] == {"max_cost_nanos": 100 * CENT}
    assert agent.spend(1)["decision"] == "exhausted"

    file.write_text(by_tenant % 1)
    eventually(lambda: Page(running).total("outlay_policy_valid") == 1)
