import pytest

COST = "budgets: [{name: cap, scope: run, max_cost: 2}]\n"


@pytest.fixture
def check(outlay, tmp_path):
    def run(policy, *flags):
        (tmp_path / "policy.yaml").write_text(policy)
        return outlay("check", tmp_path / "policy.yaml", *flags)

    return run


def test_a_valid_policy_is_shown_as_it_was_understood(check):
    result = check(COST, "--model", "gpt-4o")
    assert result.exit_code == 0
    assert "can be enforced for gpt-4o" in result.out
    assert result.row("cap") == ["cap", "run", "enforce", "max_cost", "$2.00"]
    assert check(COST, "--json").json["budgets"][0]["limits"] == {"max_cost_nanos": 2 * 10**9}


def test_a_typo_is_named_with_its_line(check):
    result = check("budgets:\n  - name: cap\n    scope: run\n    max_cots: 2\n", "--json")
    assert result.exit_code == 2
    assert "policy.yaml, line 4" in result.err
    assert "max_cots" in result.err
    assert result.json["ok"] is False


def test_a_limit_that_cannot_be_bounded_fails_with_the_line_that_mends_it(check):
    result = check(COST, "--model", "gpt-4o", "--model", "my-deployment")
    assert (result.exit_code, result.out) == (1, "")
    assert "budget_unenforceable" in result.err
    assert "like:" in result.err
    [problem] = check(COST, "--model", "my-deployment", "--json").json["problems"]
    assert (problem["budget"], problem["limit"]) == ("cap", "max_cost_nanos")


@pytest.mark.parametrize(
    "policy",
    [
        COST + "models: {my-deployment: {like: gpt-4o}}",
        "budgets: [{name: cap, scope: run, max_model_requests: 2}]",
        "budgets: [{name: cap, scope: run, max_cost: 2, mode: shadow}]",
        "budgets: [{name: cap, scope: run, max_cost: 2, match: {model: 'gpt-*'}}]",
    ],
)
def test_a_price_is_needed_only_where_a_cost_limit_binds(check, policy):
    assert check(policy, "--model", "my-deployment").exit_code == 0


def test_a_misspelt_like_fails_without_being_asked_about(check):
    result = check(COST + "models: {my-deployment: {like: gtp-4o}}")
    assert result.exit_code != 0
    assert "gtp-4o" in result.err
