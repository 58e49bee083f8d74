import pytest

MONTHLY = """
budgets:
  - {name: monthly, scope: standing, by: [tenant], window: month, max_cost: 0.01}
  - {name: trial, scope: standing, max_model_requests: 100, mode: shadow}
"""
ACME = {"kind": "run", "id": "r1", "attributes": {"tenant": "acme"}}
CAPPED = {"kind": "run", "id": "r1", "limits": {"max_model_requests": 1}}


def test_budgets_shows_spend_remainder_and_reset(outlay, ledger):
    ledger(MONTHLY).call(ACME)
    listed = outlay("budgets")
    *cells, day, _ = listed.row("monthly")
    assert cells[1:4] == ["tenant=acme", "month", "max_cost"]
    assert cells[4:] == ["$0.01", "$0.008250007", "$0.00", "$0.001749993"]
    assert day[:2] == "20"
    assert listed.row("trial")[1:3] == ["(shadow)", "lifetime"]
    [counter] = outlay("budgets", "monthly", "--json").json["budgets"]
    assert counter["remaining"] == {"max_cost_nanos": 1_749_993}


def test_a_grant_tops_up_a_window_and_says_who_and_why(outlay, ledger):
    sidecar = ledger(MONTHLY)
    assert [sidecar.call(ACME) for _ in range(2)] == ["granted", "exhausted"]
    target = ["--budget", "monthly", "--by", "tenant=acme"]
    granted = outlay("grant", *target, "--max-cost", "0.01", "--who", "ops", "--why", "launch day")
    assert granted.out == "Added to monthly tenant=acme: max_cost $0.01\n"
    assert [sidecar.call(ACME) for _ in range(2)] == ["granted", "exhausted"]
    assert outlay("budgets").row("ops")[-4:] == ["$0.01", "ops", "launch", "day"]


def test_a_grant_tops_up_a_run_in_the_user_s_name(outlay, ledger, monkeypatch):
    monkeypatch.setenv("LOGNAME", "on-call")
    sidecar = ledger()
    sidecar.call(CAPPED)
    assert outlay("grant", "r1", "--max-model-requests", "1", "--why", "nearly done").exit_code == 0
    assert [sidecar.call(CAPPED) for _ in range(2)] == ["granted", "exhausted"]
    assert "1 model request; who: on-call; why: nearly done" in outlay("show", "r1").out


@pytest.mark.parametrize(
    ("arguments", "exit_code", "cause"),
    [
        ("r1 --max-model-requests 1", 2, "--why"),
        ("r1 --why x", 2, "how much"),
        ("r1 --max-model-requests -1 --why x", 2, "--max-model-requests: '-1'"),
        ("--max-model-requests 1 --why x", 2, "either"),
        ("r1 --budget monthly --max-cost 1 --why x", 2, "either"),
        ("r1 --by tenant=acme --max-cost 1 --why x", 2, "--budget"),
        ("--budget monthly --by tenant --max-cost 1 --why x", 2, "KEY=VALUE"),
        ("--budget monthly --by user=a --max-cost 1 --why x", 1, "tenant"),
        ("r1 --max-writes 1 --why x", 1, "no max_writes"),
        ("r2 --max-model-requests 1 --why x", 1, "'r2'"),
    ],
)
def test_a_wrong_grant_is_named_and_changes_nothing(outlay, ledger, arguments, exit_code, cause):
    sidecar = ledger(MONTHLY)
    sidecar.call(CAPPED)
    before = sidecar.run("r1"), outlay("budgets").out
    result = outlay("grant", *arguments.split())
    assert result.exit_code == exit_code
    assert cause in result.err
    assert (sidecar.run("r1"), outlay("budgets").out) == before
