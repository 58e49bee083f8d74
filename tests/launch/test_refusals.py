"""`outlay run` tells of refusals, whatever the program does with them."""

import json
import sys

import pytest

from tests.launch.agents import ASK
from tests.launch.harness import OUTLAY, PATIENCE
from tests.rig.agents import HOUSE_MODEL, Agent

REASON = "has a limit of"
# It swallows 14 refusals, and stays until its input is closed.
SWALLOWER = (
    ASK
    + """
for _ in range(2):
    ask()
for _ in range(14):
    try:
        ask()
    except Exception:
        pass
sys.stdin.read()
"""
)


@pytest.mark.parametrize("is_remote", [False, True], ids=["embedded", "remote"])
def test_a_swallowed_refusal_is_printed_at_once_and_billed_calls_stay_in_the_trail(
    shell, provider, sidecar, is_remote
):
    shell.write("agent.py", SWALLOWER)
    shell.write("policy.yaml", "audit_rows: 3")
    remote = sidecar("audit_rows: 3", token="agents") if is_remote else None
    env = provider.env | (remote.env if remote else {"OUTLAY_POLICY": "policy.yaml"})
    # The agent is a grandchild, and its own stderr goes nowhere.
    command = ["sh", "-c", f"{sys.executable} agent.py 2>/dev/null; true"]
    flags = ["--run-id", "r", "--max-model-requests", "2"]
    launcher = shell.start(OUTLAY, "run", *flags, *command, env=env)

    assert launcher.stderr.readline().startswith(f"outlay: BudgetExhausted: The run 'r' {REASON}")
    assert launcher.poll() is None
    summary = launcher.communicate("", PATIENCE)[1]
    assert (launcher.returncode, provider.calls) == (0, 2)
    assert REASON not in summary and "14 refusals, 0 waits for room" in summary

    admin = {"OUTLAY_ADMIN_TOKEN": remote.options.admin_token} if remote else {}
    trail = shell.run(OUTLAY, "show", "r", env=env | admin).stdout
    assert (trail.count("model_call"), trail.count("refused")) == (2, 1)
    assert "14 times since" in trail


def test_a_refusal_that_is_raised_after_it_was_printed_is_not_printed_again(shell, provider):
    shell.write("agent.py", ASK + "try:\n    ask()\nfinally:\n    input()")
    launcher = shell.start(
        OUTLAY, "run", "--max-cost", "0", sys.executable, "agent.py", env=provider.env
    )
    assert REASON in launcher.stderr.readline()
    rest = launcher.communicate("\n", PATIENCE)[1]
    assert REASON not in rest and "outlay: BudgetExhausted was not caught" in rest


def test_nested_runs_print_an_uncaught_refusal_once_and_both_count_it(shell, provider):
    shell.write("agent.py", ASK + "ask()")
    outer, inner = [OUTLAY, "run", "--max-cost", "1"], [OUTLAY, "run", "--max-cost", "0"]
    printed = shell.run(*outer, *inner, sys.executable, "agent.py", env=provider.env).stderr
    assert (printed.count(REASON), printed.count("1 refusal, 0 waits")) == (1, 2)


def test_a_program_s_own_log_still_gets_the_whole_reason(shell, provider):
    shell.write("agent.py", ASK + "try:\n    ask()\nfinally:\n    input()")
    command = ["sh", "-c", f"{sys.executable} agent.py 2>log"]
    launcher = shell.start(OUTLAY, "run", "--max-cost", "0", *command, env=provider.env)
    assert REASON in launcher.stderr.readline()
    launcher.communicate("\n", PATIENCE)
    assert REASON in (shell.folder / "log").read_text()


def test_a_run_that_may_not_begin_says_why(shell):
    result = shell.run(OUTLAY, "run", "--max-turns", "0", "touch", "ran")
    assert (result.returncode, result.stderr.count(REASON)) == (1, 1)
    assert not (shell.folder / "ran").exists()


def test_the_summary_counts_the_calls_that_waited(shell, sidecar):
    remote = sidecar(HOUSE_MODEL)
    command = ["sh", "-c", 'echo "$OUTLAY_SCOPE"; cat']
    launcher = shell.start(OUTLAY, "run", "--max-cost", "1", *command, env=remote.env)
    agent = Agent(remote, *json.loads(launcher.stdout.readline()))
    agent.reserve(100)
    assert [agent.reserve(1, call)["decision"] for call in "aab"] == ["wait"] * 3
    assert "0 refusals, 2 waits for room" in launcher.communicate("", PATIENCE)[1]
