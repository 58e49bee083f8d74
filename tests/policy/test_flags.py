from fractions import Fraction

import pytest

from outlay.errors import ConfigError
from outlay_sidecar.policy import parse_policy, with_flags
from outlay_sidecar.schema.flags import PolicyFlags

POLICY = parse_policy("""
budgets: [{name: each, scope: run, max_cost: 1}]
models:
  House: {like: gpt-4o, multiplier: 2, usd_per_unit: {images: 1}}
tools: {read: ["get_*"], write: [send, post]}
approvals: {timeout_ms: 5}
""")


def test_no_flags_change_nothing():
    assert with_flags(POLICY, PolicyFlags()) == POLICY


def test_a_flag_amends_a_model_s_entry_and_keeps_the_rest_of_it():
    models = ["{house: {multiplier: 1, usd_per_unit: {requests: 2}}}", "other: {like: house}"]
    policy = with_flags(POLICY, PolicyFlags(models=models))
    house = policy.models["House"]
    assert (house.like, house.multiplier) == ("gpt-4o", 1)
    assert house.usd_per_unit == {"images": Fraction(1), "requests": Fraction(2)}
    assert (list(policy.models), policy.budgets) == (["House", "other"], POLICY.budgets)


def test_a_flag_moves_a_tool_to_another_class():
    tools = {"read": ["send", "*_search"], "destructive": ["a, b: c"]}
    assert with_flags(POLICY, PolicyFlags(tools=tools)).tools == {
        "read": ["get_*", "send", "*_search"],
        "write": ["post"],
        "destructive": ["a, b: c"],
    }


def test_flags_set_the_wait_and_keep_the_policy_s_own_approvals():
    policy = with_flags(POLICY, PolicyFlags(max_wait_ms="0", approvals=True))
    assert (policy.max_wait_ms, policy.approvals.timeout_ms) == (0, 5)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"models": ["gpt-4o"]}, "--models takes entries"),
        ({"models": [""]}, "--models takes entries"),
        ({"models": ["{a: {like: b}"]}, "--models: this is not valid YAML"),
        ({"models": ["{a: {lik: b}}"]}, "--models: unknown key 'lik'"),
        ({"models": ["{a: {usd_per_mtok: {input: USD, output: 1}}}"]}, "--models: input: 'USD'"),
        ({"tools": {"read": [""]}}, "--read-tool: "),
        ({"tools": {"read": ["a"], "write": ["a"]}}, "--write-tool: 'a' is both read and write"),
        ({"max_wait_ms": "-1"}, "--max-wait-ms: '-1' is negative"),
        ({"max_wait_ms": "soon"}, "--max-wait-ms: 'soon' is not a whole number"),
    ],
    ids=str,
)
def test_a_mistake_names_its_flag(flags, cause):
    with pytest.raises(ConfigError) as raised:
        with_flags(POLICY, PolicyFlags(**flags))
    assert str(raised.value).startswith(cause)
