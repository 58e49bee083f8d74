"""Each mistake is refused with its file, its line and its cause."""

import contextlib
import random

import pytest

from outlay.errors import ConfigError
from outlay_sidecar.policy import load_policy, parse_policy
from tests.policy.test_loader import SAMPLE

RUN = "budgets:\n  - name: b\n    scope: run\n    "
STANDING = RUN.replace("run", "standing")
CAPPED = RUN + "max_cost: 1\n    "
MODEL = "models:\n  m:\n    "
RATES = "usd_per_mtok: {input: 1, output: 1}"

MISTAKES = [
    ("budget: []", 1, "unknown key 'budget' in the policy; did you mean budgets?"),
    (RUN + "max_cots: 1", 4, "did you mean max_cost?"),
    (RUN + "MAX_WRITES: 1", 4, "did you mean max_writes?"),
    (CAPPED + "max_cost: 9", 5, "'max_cost' is repeated; it is first at line 4"),
    ("budgets: []\nbudgets: []", 2, "repeated"),
    (RUN, 2, "sets no limit"),
    ("budgets:\n  - scope: run", 2, "has no name"),
    ("budgets:\n  name: b", 1, "must be a list"),
    ("budgets:", 1, "has no value"),
    ("- name: b", 1, "must be a mapping"),
    (RUN.replace("run", "runs") + "max_cost: 1", 3, "did you mean run?"),
    (RUN + "max_cost:", 4, "has no value"),
    (RUN + "max_cost: null", 4, "has no value"),
    (RUN + "max_cost: [1]", 4, "takes one value"),
    (RUN + "max_cost: -1", 4, "negative"),
    (RUN + "max_cost: 1,000", 4, "not an amount of USD"),
    (RUN + "max_cost: .inf", 4, "not an amount of USD"),
    (RUN + "max_cost: ${CAP}", 4, "not an amount of USD"),
    (RUN + "max_cost: 0.0000000001", 4, "finer than a nano-dollar"),
    (RUN + "max_cost: 3000000", 4, "largest amount"),
    (RUN + "max_writes: -1", 4, "negative"),
    (RUN + "max_cost_nanos: 9007199254740993", 4, "out of range"),
    *(
        (f"{RUN}max_writes: {value}", 4, "not a whole number")
        for value in ("1.5", "1.000", "010", "1:30", "0x10", "1,000", "no", "true", "$2", "1e-1")
    ),
    ("budgets: [{name: b, scope: run, max_cost: 1,000}]", 1, "without commas"),
    (CAPPED + "max_cost_nanos: 1", 5, "not both"),
    (CAPPED + "mode: off", 5, "use one of enforce, shadow"),
    (CAPPED + "window: day", 5, "only a standing budget has a window"),
    (CAPPED + "timezone: UTC", 5, "needs a window"),
    (STANDING + "max_turns: 1", 4, "standing budget cannot"),
    (STANDING + "max_wall_ms: 1", 4, "standing budget cannot"),
    (STANDING + "max_cost: 1\n    window: day\n    timezone: asia/tokio", 6, "mean Asia/Tokyo?"),
    (STANDING + "max_cost: 1\n    window: day\n    timezone: Europe", 6, "unknown time zone"),
    (STANDING + "max_cost: 1\n    window: day\n    timezone: ../x", 6, "unknown time zone"),
    (CAPPED.rstrip(" ") + "  - {name: b, scope: run, max_cost: 2}", 5, "line 2 is also 'b'"),
    (CAPPED + "match:\n      team: a\n      max_writes: 0", 7, "check its indentation"),
    (CAPPED + "match: {team: []}", 5, "would match nothing"),
    (CAPPED + "match: {team: a, b}", 5, "has no value"),
    (CAPPED + "match:\n      team: a, b", 6, "write a list as [a, b]"),
    (CAPPED + "match: {service: {name: a}}", 5, "must be a list"),
    (CAPPED + "match: {team: “a”}", 5, "curly quotes"),
    (CAPPED + "match: {team: a\u200b}", 5, "invisible character"),
    (CAPPED + "match: {team: *search}", 5, 'write "*search"'),
    (CAPPED + "match: {team: !prod}", 5, "YAML"),
    (CAPPED + "by: [team user]", 5, "not the name of one attribute"),
    (CAPPED + "by: [team, team]", 5, "repeated"),
    (CAPPED + "by: model\n    max_writes: 1", 6, "only model calls have a model"),
    (CAPPED + "match:\n      team: a\n        max_writes 0", 6, "more than one line"),
    (RUN + "max_cost: {{ cap }}", 4, "template"),
    (RUN + "max_cost: !!float 1", 4, "tags"),
    ("budgets:\n\t- name: b", 2, "indent with spaces"),
    ("fit_output: true\n---\nbudgets: []", 3, "second document"),
    ("fit_output: no", 1, "not true or false"),
    ("lease_ms: 0", 1, "out of range"),
    ("unbounded_hold: 0", 1, "past every cap"),
    ("propagate_to: [https://a.example]", 1, "not the URL"),
    ("approvals:\n  webhook: hooks.example/secret", 2, "must be an http"),
    ("approvals:\n  auto_approve_up_to: {max_cost: 1}", 2, "unknown key 'max_cost'"),
    ("tools:\n  reads: [a]", 2, "did you mean read?"),
    ("tools:\n  read: [a]\n  write: [a]", 3, "both read and write"),
    ("shard_by: model", 1, "changes within a run"),
    *(
        (f"shard_by: tenant\n{STANDING}max_cost: 1\n    {more}", 3, "spans shards")
        for more in ("", "by: [team]", "match: {tenant: a*}", "match: {tenant: [a, b]}")
    ),
    ("models:\n  m: {}", 2, "says nothing"),
    ("models:\n  m: {like: a}\n  M: {like: b}", 3, "only in case"),
    (MODEL + "usd_per_mtok: {input: 1}", 3, "has no output"),
    (MODEL + "usd_per_mtok: {input: 1, ouput: 1}", 3, "did you mean output?"),
    (MODEL + "usd_per_mtok: {input: -1, output: 1}", 3, "negative"),
    (MODEL + f"tiers: [{{above_input_tokens: 5, {RATES}}}]", 3, "tiers need"),
    (MODEL + "service_tiers: {priority: {}}", 3, "has no usd_per_mtok"),
    (MODEL + "multiplier: 0", 3, "above 0"),
    (MODEL + "context_window: 0", 3, "out of range"),
]


@pytest.mark.parametrize(("text", "line", "cause"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_a_mistake_is_named(text, line, cause):
    with pytest.raises(ConfigError) as raised:
        parse_policy(text, origin="caps.yaml")
    assert str(raised.value).startswith(f"caps.yaml, line {line}: ")
    assert cause in str(raised.value)


def laughs():
    return "a0: &a0 [x]\n" + "".join(
        f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: "#" * (2 << 20), "at most 1,048,576 bytes"),
        (lambda: "[" * 50 + "]" * 50, "at most 16 deep"),
        (lambda: "[" * 500_000, "at most 16 deep|nesting depth"),
        (laughs, "at most 100,000 values"),
        (lambda: "budgets: &self [*self]", "names no anchor"),
        (lambda: f"shard_by: {'x' * 257}", "length <= 256"),
    ],
)
def test_input_past_a_limit_is_refused(make, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_policy(make())


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: No such file"):
        load_policy(tmp_path / "absent.yaml")
    (tmp_path / "latin.yaml").write_bytes(b"\n# caf\xe9\nbudgets: []")
    with pytest.raises(ConfigError, match=r"latin\.yaml, line 2: this is not UTF-8"):
        load_policy(tmp_path / "latin.yaml")


def test_a_damaged_policy_is_read_or_refused_and_never_crashes():
    rng = random.Random(1)
    read = 0
    for _ in range(1500):
        at = rng.randrange(len(SAMPLE))
        damage = rng.choice(["", *"\n\t\0 :-[]{}&*!|>'\"#,.0_e?", "<<: ", "\ufeff"])
        with contextlib.suppress(ConfigError):
            parse_policy(SAMPLE[:at] + damage + SAMPLE[at + rng.choice([0, 1, 9]) :])
            read += 1
    assert 0 < read < 750
