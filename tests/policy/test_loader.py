import json
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import yaml

from outlay_sidecar.policy import Approvals, Budget, Policy, load_policy, parse_policy
from outlay_sidecar.policy.schema import BudgetEntry, ModelEntry, PolicyFile

ROOT = Path(__file__).parents[2]
SAMPLE = """\
budgets:
  - name: support-run
    scope: run
    match: {service.name: support-*, model: [gpt-4o, "*-mini"]}
    max_cost: 2.10
    max_model_requests: 0
  - name: tenant-monthly
    scope: standing
    by: [tenant]
    window: month
    timezone: Europe/Amsterdam
    max_cost_nanos: 500
    mode: shadow
models:
  house-model:
    usd_per_mtok: {input: 3, output: 15, cache_read: 0.30}
tools:
  read: ["get_*"]
  write: send_email
approvals: {timeout_ms: 5000, auto_approve_up_to: {max_writes: 5}}
fit_output: false
max_wait_ms: 0
unbounded_hold: 1.00
"""


def budget(lines):
    return parse_policy(f"budgets:\n- name: b\n  scope: run\n  {lines}").budgets[0]


def test_a_policy_is_read_as_written():
    policy = parse_policy(SAMPLE)
    assert policy.budgets == (
        Budget(
            "support-run",
            "run",
            {"max_cost_nanos": 2_100_000_000, "max_model_requests": 0},
            match={"service.name": ("support-*",), "model": ("gpt-4o", "*-mini")},
        ),
        Budget(
            "tenant-monthly",
            "standing",
            {"max_cost_nanos": 500},
            by=("tenant",),
            window="month",
            timezone=ZoneInfo("Europe/Amsterdam"),
            shadow=True,
        ),
    )
    assert policy.models["house-model"].usd_per_mtok["cache_read"] == Fraction(3, 10)
    assert policy.tools == {"read": ["get_*"], "write": ["send_email"]}
    assert policy.approvals == Approvals(timeout_ms=5000, auto_approve_up_to={"max_writes": 5})
    assert (policy.fit_output, policy.max_wait_ms) == (False, 0)
    assert policy.unbounded_hold_nanos == 10**9


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "{}", "budgets: []"])
def test_a_policy_may_have_no_budget(text):
    assert parse_policy(text) == Policy()


def test_approvals_can_be_a_switch():
    assert parse_policy("approvals: true").approvals == Approvals()
    assert parse_policy("approvals: false").approvals is None


@pytest.mark.parametrize("value", ["no", "on", "010", "1:30", "1e3", "1.10", "2027-01-02", "0x1F"])
def test_a_value_to_match_stays_text(value):
    assert budget(f"max_cost: 1\n  match: {{tenant: {value}}}").match == {"tenant": (value,)}


@pytest.mark.parametrize("written", ["1000", "1_000", "1e3", '"1000"', "1.0e+3"])
def test_spellings_of_a_thousand(written):
    limits = budget(f"max_input_tokens: {written}\n  max_cost: {written}").limits
    assert limits == {"max_input_tokens": 1000, "max_cost_nanos": 1000 * 10**9}


def test_accents_are_read_the_same_however_the_editor_stored_them():
    assert budget("max_cost: 1\n  match: {team: cafe\u0301}").match == {"team": ("caf\xe9",)}


def test_anchors_and_merges_share_settings():
    policy = parse_policy(
        "budgets:\n"
        "- &base {name: a, scope: run, max_cost: 1, max_writes: 3}\n"
        "- {<<: *base, name: b, max_writes: 0}\n"
    )
    assert policy.budgets[1].limits == {"max_cost_nanos": 10**9, "max_writes": 0}


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        json.dumps(yaml.safe_load(SAMPLE), indent="\t").encode(),
    ],
    ids=["notepad", "powershell", "json"],
)
def test_the_way_a_file_is_saved_changes_nothing(tmp_path, saved):
    (tmp_path / "policy").write_bytes(saved)
    assert load_policy(tmp_path / "policy") == parse_policy(SAMPLE)


@pytest.mark.parametrize("pin", ["by: [team, tenant]", "match: {tenant: acme}"])
def test_a_standing_budget_may_stay_within_one_shard(pin):
    text = f"shard_by: tenant\nbudgets: [{{name: b, scope: standing, max_cost: 1, {pin}}}]"
    assert parse_policy(text).shard_by == "tenant"


@pytest.mark.parametrize("entry", [PolicyFile, BudgetEntry, ModelEntry])
def test_the_reference_names_every_key(entry):
    reference = (ROOT / "docs" / "policy.md").read_text(encoding="utf-8")
    assert [key for key in entry.__struct_fields__ if f"`{key}`" not in reference] == []
