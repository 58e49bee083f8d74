from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.rig.agents import CENT, Agent, at, scope

ONE_DOLLAR = scope("run", "r", max_cost_nanos=100 * CENT)
NOON = at("2031-03-04T12:00:00Z")


def test_fifty_at_once_through_two_sidecars_with_room_for_ten(ledger):
    agents = [Agent(ledger(), ONE_DOLLAR) for _ in range(2)]
    with ThreadPoolExecutor(50) as pool:
        decisions = list(pool.map(lambda n: agents[n % 2].reserve(10), range(50)))
    assert Counter(each["decision"] for each in decisions) == {"granted": 10, "wait": 40}
    assert agents[0].balance() == (0, 100)

    for hold in decisions:
        # Either sidecar can settle what the other granted.
        agents[0].settle(hold, 10)
    assert agents[1].balance() == (100, 0)
    assert agents[1].reserve(10)["decision"] == "exhausted"


def test_a_call_blocked_only_by_holds_waits_and_says_so_if_it_gives_up(ledger):
    agent = Agent(ledger("max_wait_ms: 5000"), ONE_DOLLAR)
    first = agent.reserve(80)
    assert 0 < agent.reserve(30, "second")["retry_after_ms"] < 100

    gave_up = agent.reserve(30, waited_ms=5000)
    assert gave_up["decision"] == "busy"
    assert "waited 5 s" in gave_up["refusal"]["message"]
    assert (gave_up["refusal"]["spent"], gave_up["refusal"]["held"]) == (0, 80 * CENT)
    assert agent.sidecar.run("r")["status"] == "running"

    agent.settle(first, 20)
    assert agent.reserve(30, "second")["decision"] == "granted"


def test_a_refusal_names_the_limit_and_changes_no_balance(ledger):
    agent = Agent(ledger(), ONE_DOLLAR)
    agent.spend(95)
    before = agent.sidecar.run("r")
    refusal = agent.reserve(6)["refusal"]
    assert refusal | {"message": ""} == {
        "message": "",
        "limit": "max_cost_nanos",
        "limit_value": 100 * CENT,
        "observed": 101 * CENT,
        "observed_is_upper_bound": False,
        "scope": "run",
        "budget": "r",
        "spent": 95 * CENT,
        "held": 0,
        "run_id": "r",
    }
    after = agent.sidecar.run("r")
    assert (after["spent"], after["held"]) == (before["spent"], before["held"])
    assert after["status"] == "budget_exhausted"
    assert agent.spend(5)["decision"] == "granted"


def test_every_message_can_be_sent_again_to_any_sidecar(ledger):
    one, other = Agent(ledger(), ONE_DOLLAR), Agent(ledger(), ONE_DOLLAR)
    hold = one.reserve(60, "call")
    assert one.reserve(60, "call") == other.reserve(60, "call") == hold
    assert one.balance() == (0, 60)

    settled = one.settle(hold, 50)
    assert settled == {"state": "settled", "cost_nanos": 50 * CENT}
    assert one.settle(hold, 50) == other.settle(hold, 1) == settled
    assert one.sidecar.send("release", id="call")["state"] == "settled"
    assert one.reserve(60, "call")["error"] == "conflict"

    assert one.reserve(60, "refused") == other.reserve(60, "refused")
    assert one.balance() == (50, 0)
    assert one.events() == ["model_call", "refused"]


def test_a_second_call_cannot_ride_on_the_id_of_a_first(ledger):
    agent = Agent(ledger(), ONE_DOLLAR)
    agent.reserve(1, "call")
    agent.send("turn", id="turn")
    assert agent.reserve(1, "turn")["error"] == "conflict"
    assert Agent(agent.sidecar, scope("run", "other")).reserve(1, "call")["error"] == "conflict"
    assert agent.send("charge_tool", id="call", tool="t", effect="write")["error"] == "conflict"


def test_a_refusal_repeated_after_its_budget_was_removed_is_turned_down(ledger):
    before = Agent(ledger("budgets: [{name: none, scope: standing, max_cost: 0}]"))
    after = Agent(ledger())
    assert before.reserve(1, "call")["decision"] == "exhausted"
    assert after.reserve(1, "call")["error"] == "conflict"


def test_a_refusal_says_when_input_was_of_unknown_size(ledger):
    agent = Agent(ledger(), scope("run", "r", max_input_tokens=100))
    seen = agent.reserve(1, demand={"input_tokens": 101})["refusal"]["message"]
    unseen = agent.reserve(1, demand={"hidden_input": True})["refusal"]["message"]
    assert ["context window" in message for message in (seen, unseen)] == [False, True]


def test_a_long_wall_time_is_written_out(ledger):
    agent = Agent(ledger(), scope("thread", "t", max_wall_ms=30 * 86_400_000))
    agent.sidecar.set_clock(NOON)
    agent.send("open")
    agent.sidecar.set_clock(NOON + 30 * 86_400_000 + 500)
    message = agent.reserve(1)["refusal"]["message"]
    assert "limit of 2,592,000 s (max_wall_ms) and has used 2,592,000.5 s" in message


def test_an_expired_hold_is_charged_in_full_and_corrected_once(ledger):
    agent = Agent(ledger("lease_ms: 10000"), ONE_DOLLAR)
    agent.sweep_at(NOON)
    hold = agent.reserve(60)
    agent.sweep_at(NOON + 9_999)
    assert agent.balance() == (0, 60)

    agent.sweep_at(NOON + 10_000)
    assert agent.balance() == (60, 0)
    assert agent.sidecar.run("r")["upper_bound"]
    assert agent.reserve(50)["refusal"]["observed_is_upper_bound"]

    agent.settle(hold, 7)
    agent.settle(hold, 1)
    assert agent.balance() == (7, 0)
    assert not agent.sidecar.run("r")["upper_bound"]
    assert agent.events() == ["expired", "refused", "corrected"]


def test_a_renewed_lease_does_not_expire(ledger):
    agent = Agent(ledger("lease_ms: 10000"), ONE_DOLLAR)
    agent.sweep_at(NOON)
    hold = agent.reserve(60)
    agent.sweep_at(NOON + 9_000)
    assert agent.sidecar.send("renew", id=hold["id"]) == {"state": "held"}
    agent.sweep_at(NOON + 18_000)
    assert agent.balance() == (0, 60)


def test_a_release_gives_back_money_and_the_request_too_if_it_was_never_sent(ledger):
    agent = Agent(ledger(), ONE_DOLLAR)
    agent.sidecar.send("release", id=agent.reserve(60)["id"])
    agent.sidecar.send("release", id=agent.reserve(60)["id"], sent=True)
    assert agent.balance() == (0, 0)
    assert agent.sidecar.run("r")["spent"]["model_requests"] == 1


def test_a_reservation_that_arrives_after_its_release_holds_nothing(ledger):
    agent = Agent(ledger(), ONE_DOLLAR)
    agent.spend(1)
    agent.sidecar.send("release", id="late")
    assert agent.reserve(60, "late")["error"] == "conflict"
    assert agent.balance() == (1, 0)


def test_a_bill_above_its_hold_is_recorded_in_full(ledger):
    agent = Agent(ledger(), ONE_DOLLAR)
    agent.settle(agent.reserve(10), 130)
    assert agent.balance() == (130, 0)
    assert agent.events() == ["model_call", "overrun"]
    assert agent.reserve(0)["decision"] == "exhausted"


def test_zero_means_zero(ledger):
    agent = Agent(ledger(), scope("run", "r", max_model_requests=0))
    assert agent.reserve(1)["refusal"]["limit"] == "max_model_requests"


def test_amounts_stay_exact_up_to_the_largest_limit(sidecar):
    sidecar = sidecar("models: {dust: {usd_per_mtok: {input: 0.001, output: 10000}}}")
    agent = Agent(sidecar, scope("run", "r", max_cost_nanos=2 * 10**15 - 1))
    hold = agent.reserve(199_999_999, demand={"model": "dust", "input_tokens": 9_999_998})
    usage = {"input_tokens": 9_999_998, "output_tokens": 199_999_999}
    sidecar.send("settle", id=hold["id"], usage=usage)
    assert sidecar.run("r")["spent"]["cost_nanos"] == 2 * 10**15 - 2
    assert agent.reserve(0, demand={"model": "dust", "input_tokens": 2})["decision"] == "exhausted"
    assert agent.reserve(0, demand={"model": "dust", "input_tokens": 1})["decision"] == "granted"


def test_no_call_holds_more_than_the_models_ceiling(ledger):
    agent = Agent(ledger(), scope("run", "r", max_cost_nanos=2000 * 100 * CENT))
    holds = [agent.reserve(limit) for limit in (None, None, 999_999_999)]
    assert [hold["held_cost_nanos"] for hold in holds] == [8192 * CENT] * 3


def test_the_output_limit_is_lowered_to_what_is_left_but_not_below_the_floor(ledger):
    agent = Agent(ledger("min_output_tokens: 20"), ONE_DOLLAR)
    lowerable = {"lowest_output_limit": 1}
    agent.spend(25)
    hold = agent.reserve(500, demand=lowerable | {"candidates": 2})
    assert (hold["output_limit"], hold["held_cost_nanos"]) == (37, 74 * CENT)
    assert agent.reserve(500, hold["id"], demand=lowerable | {"candidates": 2}) == hold

    agent.settle(hold, 60, cut_short=True)
    assert agent.sidecar.run("r")["status"] == "budget_exhausted"
    assert agent.reserve(500, demand=lowerable)["refusal"]["observed"] == 105 * CENT
    assert "output_limit" not in agent.reserve(15, demand=lowerable)


def test_lowering_can_be_turned_off(ledger):
    agent = Agent(ledger("fit_output: false\nmin_output_tokens: 20"), ONE_DOLLAR)
    assert agent.reserve(500, demand={"lowest_output_limit": 1})["decision"] == "exhausted"


def test_the_caller_may_count_its_input_before_being_refused(ledger):
    agent = Agent(ledger(), scope("run", "r", max_input_tokens=100))
    assert agent.reserve(1, "c", {"input_tokens": 400}, can_count=True)["decision"] == "count"
    assert agent.reserve(1, "c", {"input_tokens": 100})["decision"] == "granted"
    assert agent.events() == []
    agent.sidecar.send("settle", id="c", usage={"input_tokens": 100, "output_tokens": 1})
    assert agent.reserve(1, "d", {"input_tokens": 400}, can_count=True)["decision"] == "exhausted"


def test_a_call_with_no_worst_case_needs_a_hold_from_the_owner(ledger):
    batch = {"unbounded": "a batch"}
    refused = Agent(ledger(), ONE_DOLLAR).reserve(1, demand=batch)
    assert refused["decision"] == "unenforceable"
    assert "a batch" in refused["message"] and "unbounded_hold" in refused["message"]

    agent = Agent(ledger("unbounded_hold: 0.40"), ONE_DOLLAR)
    hold = agent.reserve(1, demand=batch)
    assert agent.balance() == (0, 40)
    agent.settle(hold, 12)
    assert agent.balance() == (12, 0)


def test_an_unknown_model_is_refused_under_a_cost_limit_and_flagged_under_any_other(ledger):
    sidecar, unknown = ledger(), {"model": "my-deployment"}
    refused = Agent(sidecar, ONE_DOLLAR).reserve(1, demand=unknown)
    assert refused["decision"] == "unenforceable" and "my-deployment" in refused["message"]

    agent = Agent(sidecar, scope("run", "counted", max_model_requests=1))
    agent.settle(agent.reserve(1, demand=unknown), 1)
    assert agent.reserve(1, demand=unknown)["decision"] == "exhausted"
    assert sidecar.run("counted")["unpriced_requests"] == 1
