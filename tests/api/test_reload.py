from tests.rig.agents import HOUSE_MODEL, Agent
from tests.rig.programs import eventually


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
