"""Agents in processes of their own: killed, restarted, rehearsed, and the example."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.rig.provider import Answer
from tests.tools.support import APPROVALS, FIVE_AT_ONCE, answer, pending

EXAMPLES = Path(__file__).parents[2] / "examples"

WRITER = """
import sys, outlay

@outlay.tool(effect="write")
def write(number, idempotency_key):
    print(idempotency_key, flush=True)
    return input() if number == 1 else "done"

for number in range(int(sys.argv[1]), 4):
    write(number)
"""

ASKER = """
import json, outlay

write = outlay.tool(effect="write", name="write")(lambda: "done")
if write() != "done":
    print(json.loads(outlay.request_budget("One more."))["status"], write() == "done")
"""

ONE_RUN = "budgets: [{{name: support, scope: run, max_writes: {}}}]\n"


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start_agent(handle, *arguments):
            agent = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                env=os.environ | handle.env | {"OUTLAY_RUN_ID": "r"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(agent)
            stack.callback(agent.kill)
            return agent

        yield start_agent


def test_killed_in_its_second_write_a_run_has_one_left(sidecar, start):
    handle = sidecar(ONE_RUN.format(3))
    agent = start(handle, "-c", WRITER, 0)
    _, interrupted_key = agent.stdout.readline(), agent.stdout.readline()
    agent.kill()

    output, _ = start(handle, "-c", WRITER, 1).communicate("\n")

    assert output == interrupted_key
    assert handle.run("r")["spent"]["writes"] == 3


@pytest.mark.parametrize(
    ("action", "when", "outcome"),
    [
        ("approve", "waiting", "approved True"),
        ("deny", "waiting", "denied False"),
        ("deny", "down", "denied False"),
    ],
)
def test_a_request_survives_a_restart_of_both_processes(sidecar, start, action, when, outcome):
    policy = APPROVALS + ONE_RUN.format(0)
    handle = sidecar(policy)
    agent = start(handle, "-c", ASKER)
    request = pending(handle)
    agent.kill()
    handle.stop()

    handle = sidecar(policy)
    assert pending(handle) == request
    if when == "down":
        answer(handle, action)
    agent = start(handle, "-c", ASKER)
    if when == "waiting":
        assert any(f"outlay approve {request['id']}" in line for line in agent.stderr)
        answer(handle, action)

    assert agent.communicate()[0].strip() == outcome
    assert [row["event"] for row in handle.run("r")["audit"]].count("approval_requested") == 1


EVERY_FRAMEWORK = """
import asyncio, sys, types
sys.path.insert(0, sys.argv[2])
import outlay
from tests.tools.agents_under_test import FRAMEWORKS
from tests.tools.support import Shop

for agent in FRAMEWORKS:
    shop = Shop()
    with outlay.run(max_writes=3):
        said = asyncio.run(agent(types.SimpleNamespace(url=sys.argv[1]), shop.tools))
    print(said, len(shop.sent), len(shop.read))
"""


def test_frameworks_that_are_imported_under_the_guard_are_capped(sidecar, provider, start):
    def script(request):
        step = sum(message["role"] == "assistant" for message in request.body["messages"])
        return Answer("", tool_calls=FIVE_AT_ONCE[step]) if step < 2 else "Done."

    provider.script = script
    agent = start(sidecar(APPROVALS), "-c", EVERY_FRAMEWORK, provider.url, EXAMPLES.parent)
    output, errors = agent.communicate()
    assert output == "Done. 3 1\n" * 4, errors


def test_the_example_needs_no_key(tmp_path):
    def outlay(*arguments):
        command = [sys.executable, "-m", "outlay_sidecar", *map(str, arguments)]
        environment = os.environ | {"OUTLAY_HOME": str(tmp_path)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    agent = [sys.executable, EXAMPLES / "support_agent.py"]
    ran = outlay("run", "--policy", EXAMPLES / "support_policy.yaml", "--run-id", "r", "--", *agent)

    assert ran.stdout.count('"error": "BudgetExhausted"') == 1
    assert ran.stdout.endswith("The ticket is closed.\n")
    record = json.loads(outlay("show", "r", "--json").stdout)
    assert (record["status"], record["spent"]["writes"]) == ("ok", 4)
    assert {"refund", "refused", "approval_decided"} <= {row["event"] for row in record["audit"]}


REHEARSAL = """
import json, os, pytest, outlay
from langchain_core.tools import tool

@tool
def send_email(to: str) -> str:
    "Send an email."
    return "sent"

def test_at_zero(outlay_rehearsal):
    run = outlay_rehearsal("policy.yaml", max_writes=0)
    assert run.record()["status"] == "running"
    assert "BudgetExhausted" in send_email.invoke({"to": "a"})
    assert json.loads(outlay.request_budget("Please."))["status"] == "denied"
    assert (run.spent["writes"], run.refused_tools) == (0, ["send_email"])

def test_approved(outlay_rehearsal):
    run = outlay_rehearsal("policy.yaml", approve=True, max_writes=0)
    outlay.request_budget("Please.")
    assert send_email.invoke({"to": "a"}) == "sent"
    assert run.charged_tools == ["send_email"]

def test_a_bad_policy(outlay_rehearsal):
    with pytest.raises(outlay.ConfigError, match="bad.yaml.*max_write"):
        outlay_rehearsal("bad.yaml")

def test_afterwards():
    assert "OUTLAY_URL" not in os.environ
    assert send_email.invoke({"to": "a"}) == "sent"
"""


def test_a_users_own_tests_can_rehearse(tmp_path):
    (tmp_path / "policy.yaml").write_text(APPROVALS)
    (tmp_path / "bad.yaml").write_text("budgets: [{name: a, scope: run, max_write: 1}]")
    (tmp_path / "test_agent.py").write_text(REHEARSAL)
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "outlay.testing"],
        cwd=tmp_path,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "4 passed" in ran.stdout, ran.stdout
