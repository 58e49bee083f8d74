import time

import pytest

from tests.calibration.agents import Call, Tool

DAY_MS = 86_400_000
FIGURES = ("p50", "p95", "p99", "max", "recommended", "would_stop")


@pytest.fixture
def group(outlay):
    def only_group(*flags):
        [found] = outlay("calibrate", "--json", *flags).json["groups"]
        return found

    return only_group


def figures(group, limit):
    return [group["limits"][limit][name] for name in FIGURES]


def test_a_count_gets_its_95th_percentile_and_a_tenth(fleet, group):
    agents = fleet()
    for writes, number in {1: 50, 2: 44, 10: 1, 11: 3, 12: 1, 30: 1}.items():
        agents.runs(number, *[Tool()] * writes)
    found = group()
    assert (found["service"], found["runs"], found["would_stop"]) == ("desk", 100, 2)
    assert figures(found, "max_writes") == [1, 10, 12, 30, 11, 2]  # in floats, 10 * 1.1 > 11
    assert figures(found, "max_destructive") == [0] * 6


def test_cost_and_tokens_have_room_for_the_last_hold(fleet, group):
    fleet().runs(20, Call(), Call())
    found = group()
    # One bill of 1,000 and 100 tokens, then a hold of 1,050 and 500. The cap adds a tenth.
    assert figures(found, "max_input_tokens") == [2000] * 4 + [2260, 0]
    assert figures(found, "max_output_tokens") == [200] * 4 + [660, 0]
    assert figures(found, "max_cost_nanos") == [2_400_000] * 4 + [3_580_000, 0]


def test_time_stops_only_runs_that_ask_a_model_late(fleet, group):
    agents, now_ms = fleet(), int(time.time() * 1000) - DAY_MS
    agents.runs(40, Call())
    for run_id, step in {"asks late": Call(), "writes late": Tool()}.items():
        agents.sidecar.set_clock(now_ms)
        agents.run(run_id=run_id, status=None)
        agents.sidecar.set_clock(now_ms + 90_000)
        agents.run(step, run_id=run_id)
    assert figures(group(), "max_wall_ms")[3:] == [90_000, 60_000, 1]


def test_failed_cut_off_and_open_runs_are_kept_out(fleet, group, outlay):
    agents = fleet("budgets: [{name: b, scope: run, max_writes: 5}]")
    agents.runs(20, Tool())
    agents.runs(3, *[Tool()] * 4, status="failed")
    agents.runs(2, *[Tool()] * 6)
    agents.run(*[Tool()] * 5, status=None)
    found = group()
    assert (found["runs"], found["failed"], found["cut_off"]) == (20, 3, 2)
    assert found["cut_off_by"] == {"max_writes": 2}
    assert figures(found, "max_writes") == [1, 1, 1, 1, 2, 0]
    printed = outlay("calibrate").out
    assert "20 successful runs, 3 failed, 2 cut off by a cap" in printed
    assert "Over 5% were cut off" in printed


def test_too_few_runs_are_called_too_few(fleet, group, outlay):
    fleet().runs(19, Tool())
    found = group()
    assert found["too_few"] and found["would_stop"] is None
    assert figures(found, "max_writes") == [1, 1, 1, 1, None, None]
    assert "Too few successful runs" in outlay("calibrate").out
    refused = outlay("calibrate", "--print-policy")
    assert (refused.exit_code, refused.out) == (1, "") and "19 of 20" in refused.err
    assert group("--min-runs", 19)["limits"]["max_writes"]["recommended"] == 2


def test_a_service_with_no_success_has_no_figures(fleet, group, outlay, tmp_path):
    fleet().run(Call(), status="failed")
    assert figures(group(), "max_cost_nanos") == [None] * 6
    assert outlay("calibrate", "--html", tmp_path / "report.html").exit_code == 0


def test_spend_that_is_only_an_upper_bound_is_kept_out(fleet, group):
    agents = fleet()
    agents.runs(20, Call())
    agents.runs(5, Call(input_tokens=90_000, reports_usage=False))
    found = group()
    cost = found["limits"]["max_cost_nanos"]
    assert (cost["max"], cost["runs"], cost["would_stop"]) == (1_200_000, 20, 5)
    assert found["limits"]["max_model_requests"]["runs"] == 25
    assert "5 runs with calls that reported no usage" in found["notes"][0]


def test_no_cost_cap_is_recommended_over_unpriced_calls(fleet, group, outlay):
    agents = fleet()
    agents.runs(20, Call())
    agents.runs(25, Call(model="nameless"))
    found = group()
    assert figures(found, "max_cost_nanos") == [1_200_000] * 4 + [None, None]
    assert found["unpriced"] == 25
    policy = outlay("calibrate", "--print-policy").out
    assert "max_cost:" not in policy and "have no price" in policy
    assert fleet(policy).run(Call(model="nameless"))


def test_a_process_around_other_runs_is_not_counted_again(fleet, group):
    agents, process = fleet(), {"kind": "run", "id": "all", "process": True}
    agents.runs(20, Tool(), inside=[process])
    agents.run(run_id="all", process=True)
    found = group()
    assert (found["runs"], found["enclosing"], found["limits"]["max_writes"]["max"]) == (20, 1, 1)
    assert "would have stopped 1 of those" in found["notes"][-1]


def test_the_period_is_a_week_unless_given(fleet, group):
    agents = fleet()
    for days_ago in (8, 6, 0.1):
        agents.sidecar.set_clock(int(time.time() * 1000 - days_ago * DAY_MS))
        agents.run()
    assert group()["runs"] == 2
    assert [group("--since", period)["runs"] for period in ("2w", "12h", "600m")] == [3, 1, 1]


def test_savings_are_per_day_of_records_and_include_failed_runs(fleet, outlay):
    agents = fleet()
    agents.sidecar.set_clock(int(time.time() * 1000) - 2 * DAY_MS)
    agents.run(*[Tool()] * 4)
    agents.run(*[Tool()] * 3, *[Tool("destructive")] * 3)
    agents.run(*[Tool()] * 12, status="failed", service="other")
    flags = ("--what-if", "max_writes=4", "--cost-per-write", "2")
    assert outlay("calibrate", "--json", *flags).json["what_if"]["total"] == pytest.approx(
        {
            "runs": 3,
            "runs_stopped": 2,
            "successful_runs_stopped": 1,
            "runs_stopped_per_day": 1,
            "tool_calls_saved_per_day": 5,
            "model_requests_saved_per_day": 0,
            "saved_nanos_per_day": 10 * 10**9,
        },
        rel=0.001,
    )
    assert outlay("calibrate", *flags).row("(all)")[-3:] == ["5.0", "0.0", "$10.00"]


def test_a_cap_on_model_calls_saves_their_cost(fleet, outlay):
    agents = fleet()
    agents.run(*[Call()] * 5)
    agents.run(*[Call(reports_usage=False)] * 4)  # its cost is not known, so none is claimed
    total = outlay("calibrate", "--json", "--what-if=max_model_requests=2").json["what_if"]["total"]
    assert total["model_requests_saved_per_day"] == pytest.approx(5)
    assert total["saved_nanos_per_day"] == 3 * 1_200_000
