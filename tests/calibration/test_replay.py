"""Predictions are held to what a real sidecar then does."""

import random

import openai
import pytest

import outlay as guard
from outlay.runtime import runtime
from outlay_sidecar.policy import parse_policy
from tests.calibration.agents import Call, Tool, random_steps
from tests.rig.provider import Answer


def scripts(seed, number):
    chance = random.Random(seed)
    return [random_steps(chance) for _ in range(number)]


def stops(fleet, runs, service="desk"):
    return sum(not fleet.run(*steps, service=service) for steps in runs)


def test_the_recommended_policy_stops_the_number_predicted(fleet, outlay, tmp_path):
    runs = {"desk": scripts(1, 120), "d*": scripts(2, 30)}
    recording = fleet()
    assert [stops(recording, steps, service) for service, steps in runs.items()] == [0, 0]
    groups = outlay("calibrate", "--json").json["groups"]
    (policy := tmp_path / "policy.yaml").write_text(outlay("calibrate", "--print-policy").out)
    assert outlay("check", policy).exit_code == 0

    enforcing = fleet(policy.read_text())
    for group in groups:
        assert stops(enforcing, runs[group["service"]], group["service"]) == group["would_stop"]
    # The limits overlap in part, so neither their largest nor their sum would have been right.
    each = [limit["would_stop"] for limit in groups[0]["limits"].values()]
    assert 0 < max(each) < groups[0]["would_stop"] < sum(each)


def test_each_cap_alone_stops_the_number_predicted(fleet, outlay):
    runs = scripts(3, 40)
    stops(fleet(), runs)
    limits = outlay("calibrate", "--json").json["groups"][0]["limits"]
    for name in ("max_cost_nanos", "max_input_tokens", "max_output_tokens", "max_model_requests"):
        caps = f"{name}: {limits[name]['recommended']}, max_destructive: 1000"
        enforcing = fleet(f"budgets: [{{name: b, scope: run, {caps}}}]")
        assert stops(enforcing, runs) == limits[name]["would_stop"] > 0, name


@pytest.mark.parametrize(
    "caps",
    [
        {"max_writes": 1},
        {"max_writes": 1, "max_destructive": 1},
        {"max_destructive": 0},
        {"max_writes": 3, "max_cost": 0.008},
    ],
    ids=str,
)
def test_what_if_stops_the_number_predicted(fleet, outlay, caps):
    runs = scripts(4, 50)
    stops(fleet(), runs)
    trials = [f"--what-if={name}={value}" for name, value in caps.items()]
    predicted = outlay("calibrate", "--json", *trials).json["what_if"]["total"]["runs_stopped"]
    enforcing = fleet(f"budgets: [{ ({'name': 'b', 'scope': 'run'} | caps) }]")
    assert stops(enforcing, runs) == predicted > 0


def test_a_refunded_call_still_needed_room(fleet, outlay):
    steps = (Tool(), Tool("destructive", duplicate=True))
    fleet().run(*steps)
    answer = outlay("calibrate", "--json", "--what-if", "max_writes=1").json["what_if"]
    assert answer["total"]["runs_stopped"] == 1
    assert not fleet("budgets: [{name: b, scope: run, max_writes: 1}]").run(*steps)


def test_caps_leave_room_for_a_hold_far_above_the_bill(fleet, outlay):
    step = Call(output_limit=None)
    fleet().runs(20, step)
    assert fleet(outlay("calibrate", "--print-policy").out).run(step)


@pytest.mark.parametrize("odd", [Call(model="nameless"), Call(unbounded="it searches")], ids=str)
def test_a_call_that_cannot_be_bounded_counts_as_stopped(fleet, outlay, odd):
    runs = [[Call()]] * 30 + [[odd]]
    stops(fleet(), runs)
    [group] = outlay("calibrate", "--json").json["groups"]
    assert group["would_stop"] == 1
    assert stops(fleet(outlay("calibrate", "--print-policy").out), runs) == 1


def test_a_service_with_no_name_is_bound_too(fleet, outlay):
    fleet().runs(20, Tool(), service=None)
    enforcing = fleet(outlay("calibrate", "--print-policy").out)
    assert not enforcing.run(Tool(), Tool(), Tool(), service=None)


def test_replay_through_the_openai_sdk(fleet, guarded, provider, outlay, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "support")
    client = openai.OpenAI(base_url=provider.url + "/v1", api_key="test")

    @guard.tool(effect="write")
    def send_email():
        return "sent"

    def agent(seed):
        chance = random.Random(seed)
        messages = [{"role": "user", "content": f"Ticket {seed}. " * chance.randint(20, 200)}]
        for _ in range(1 + int(chance.lognormvariate(0, 1))):
            text = f"Step {len(messages)} of ticket {seed}."
            provider.script = Answer(text, output_tokens=int(chance.lognormvariate(5.5, 1)))
            reply = client.chat.completions.create(model="gpt-4o", messages=messages)
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})
            if chance.random() < 0.5 and send_email() != "sent":
                return False
        return True

    def play(sidecar):
        runtime.memory.clear()  # as in a new process: bounds depend on the bills that it has seen
        guarded(via=sidecar, run_id=None)
        outcomes = [guard.run().call(agent, seed) for seed in range(60)]
        runtime.client.flush()
        return sum(outcome.status != "ok" or not outcome.value for outcome in outcomes)

    assert play(fleet().sidecar) == 0
    [group] = outlay("calibrate", "--json").json["groups"]
    policy = outlay("calibrate", "--print-policy").out
    assert len(parse_policy(policy).budgets[0].limits) == 8
    assert play(fleet(policy).sidecar) == group["would_stop"] > 0
