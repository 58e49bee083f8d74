import os

import pytest

from outlay.errors import ConfigError
from outlay_sidecar.policy import PolicySource

FIRST = "budgets:\n  - name: a\n    scope: run\n    max_cost: 1\n"
BOTH = FIRST + "  - name: b\n    scope: run\n    max_cost: 50\n    max_writes: 3\n"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "policy.yaml").write_text(BOTH)
    return PolicySource(tmp_path / "policy.yaml")


def settle(source):
    return sum(source.reload() for _ in range(3)) == 1


def rewrite(source, text):
    source.path.write_text(text)
    return settle(source)


def test_a_change_is_taken_up_once_it_has_stopped_changing(source):
    before = source.current
    assert not settle(source)
    changed = BOTH.replace("max_cost: 1", "max_cost: 2")
    for length in (len(FIRST), len(changed)):
        source.path.write_text(changed[:length])
        assert not source.reload()
        assert source.current is before
    assert source.reload()
    assert [b.limits["max_cost_nanos"] for b in source.current.budgets] == [2 * 10**9, 50 * 10**9]
    assert not source.reload()


def test_a_broken_file_keeps_the_last_good_policy_until_it_is_fixed(source):
    before = source.current
    assert not rewrite(source, BOTH.replace("max_writes", "max_write"))
    assert "line 8: unknown key 'max_write'" in source.error
    assert not rewrite(source, BOTH)
    assert (source.current, source.error) == (before, None)


def test_a_change_of_shards_is_never_in_force_and_is_reported_until_it_is_undone(source, caplog):
    before, raised = source.current, BOTH.replace("max_cost: 1", "max_cost: 2")
    for comment in ("", "# An edit that mends nothing.\n"):
        source.path.write_text(raised + "shard_by: service.name\n" + comment)
        for _ in range(4):
            assert not source.reload()
            assert source.current is before
        assert "shard_by cannot change" in source.error
    assert caplog.text.count("shard_by cannot change") == 1

    # This is the rejected file with its end cut off, but that file was never in force.
    assert rewrite(source, raised)
    assert (source.current.budgets[0].limits, source.error) == ({"max_cost_nanos": 2 * 10**9}, None)


def test_no_cut_of_the_file_lifts_a_cap(source):
    before = source.current
    for length in range(len(BOTH) - 1):
        assert not rewrite(source, BOTH[:length])
        assert source.error
    assert source.current is before


def test_a_file_of_comments_lifts_no_cap(source):
    assert not rewrite(source, "# Written by the deploy job\n")
    assert "budgets: []" in source.error


@pytest.mark.parametrize(("text", "left"), [("budgets: []\n", 0), (FIRST + "# end\n", 1)])
def test_budgets_can_be_removed_on_purpose(source, text, left):
    assert rewrite(source, text)
    assert (len(source.current.budgets), source.error) == (left, None)


def test_deleting_a_last_line_that_only_tightens_needs_no_confirmation(source):
    assert rewrite(source, BOTH + "    mode: shadow\n")
    assert rewrite(source, BOTH)
    assert not source.current.budgets[1].shadow


def test_a_deleted_file_is_reported_until_it_is_back(source):
    source.path.unlink()
    assert not settle(source)
    assert "No such file" in source.error
    assert not rewrite(source, BOTH)
    assert source.error is None


def test_a_config_map_swap_is_noticed_even_with_the_same_size_and_time(tmp_path):
    for folder, text in (("..old", FIRST), ("..new", FIRST.replace("1", "7"))):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "policy.yaml").write_text(text)
        os.utime(tmp_path / folder / "policy.yaml", (0, 0))
    (tmp_path / "..data").symlink_to("..old")
    (tmp_path / "policy.yaml").symlink_to("..data/policy.yaml")
    source = PolicySource(tmp_path / "policy.yaml")
    (tmp_path / "..next").symlink_to("..new")
    (tmp_path / "..next").replace(tmp_path / "..data")
    assert settle(source)
    assert source.current.budgets[0].limits == {"max_cost_nanos": 7 * 10**9}


def test_a_broken_file_fails_at_the_start(tmp_path):
    (tmp_path / "policy.yaml").write_text("budgets: 3")
    with pytest.raises(ConfigError, match="line 1"):
        PolicySource(tmp_path / "policy.yaml")


def test_with_no_file_there_is_no_budget_and_nothing_to_reload():
    source = PolicySource(None)
    assert (source.current.budgets, settle(source)) == ((), False)
