"""Each test takes the advice out of a refusal, and follows it as it is written."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.launch.agents import ASK
from tests.launch.harness import OUTLAY
from tests.rig.agents import CENT, HOUSE_MODEL, Agent, scope
from tests.rig.provider import Answer

THREE_CALLS = "for _ in range(3):\n    ask()"
AWKWARD = "-it's $(touch hacked) \\ ;"


@pytest.fixture
def enter(shell, provider):
    """Enters a command line in bash."""
    provider.script = Answer(input_tokens=7, output_tokens=10)
    shell.env |= provider.env | {"PATH": f"{Path(OUTLAY).parent}:{shell.env['PATH']}"}

    def run(line):
        result = shell.run("bash", "-c", line)
        assert not (shell.folder / "hacked").exists()
        return result

    return run


@pytest.fixture
def launch(shell, enter):
    """Runs a program with these flags, and gives what was printed if the program failed."""

    def run(flags, program=THREE_CALLS):
        shell.write("agent.py", ASK + program)
        result = enter(f"outlay run {flags} -- {sys.executable} agent.py")
        return result.stderr if result.returncode else ""

    return run


def advice(message, start):
    return re.search(f"`({re.escape(start)}[^`]*)`", message)[1]


def follow(enter, message):
    result = enter(advice(message, "outlay grant "))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "limit", ["--max-cost 0", "--max-model-requests 0", "--max-output-tokens 0", "--max-turns 0"]
)
def test_an_unnamed_run_is_topped_up_and_resumed_or_given_a_higher_flag(launch, enter, limit):
    refusal = launch(limit, "ask()")
    follow(enter, refusal)
    assert launch(f"{limit} {advice(refusal, '--run-id ')}", "ask()") == ""
    assert launch(advice(refusal, "--max-"), "ask()") == ""


def test_a_named_run_is_topped_up_and_the_same_command_goes_on(launch, enter, provider):
    flags = f"--run-id {shlex.quote(AWKWARD)} --max-model-requests 3"
    assert launch(flags) == ""
    refusal = launch(flags)
    assert "run the same command again" in refusal
    follow(enter, refusal)
    assert (launch(flags), provider.calls) == ("", 6)
    assert "model_call" in enter(re.search("Details: (.*)", refusal)[1]).stdout


def test_a_higher_flag_for_a_known_run_names_the_grant_that_makes_up_the_difference(launch, enter):
    launch("--run-id r --max-model-requests 1")
    follow(enter, launch("--run-id r --max-model-requests 4", "sys.exit(1)"))
    assert launch("--run-id r --max-model-requests 4") == ""


def test_no_top_up_is_suggested_for_time(launch):
    refusal = launch("--run-id r --max-wall-ms 0")
    assert re.search(r"`--max-wall-ms \d+` and a new `--run-id`", refusal)
    assert "outlay grant" not in refusal


@pytest.mark.parametrize("kind", ["run", "standing"])
def test_a_budget_of_the_policy_is_topped_up_since_no_flag_raises_it(launch, enter, shell, kind):
    shell.write("p.yaml", f"budgets: [{{name: b, scope: {kind}, max_cost: 0}}]")
    refusal = launch("--policy p.yaml")
    assert "`--max-" not in refusal
    follow(enter, refusal)
    resume = advice(refusal, "--run-id ") if kind == "run" else ""
    assert launch(f"--policy p.yaml {resume}") == ""


@pytest.mark.parametrize("kind", ["run", "thread", "subagent"])
def test_a_scope_that_code_opens_is_given_a_higher_limit_or_topped_up(launch, enter, kind):
    def program(arguments):
        return f"with outlay.{kind}({arguments}):\n    ask()"

    refusal = launch("", program("id='first', max_cost=0"))
    assert "--run-id" not in refusal
    assert launch("", program(f"id='second', {advice(refusal, 'max_cost=')}")) == ""
    if kind != "subagent":
        follow(enter, refusal)
        assert launch("", program("id='first', max_cost=0")) == ""
    if kind == "run":
        assert launch("", f"with {advice(refusal, 'outlay.run(')}:\n    ask()") == ""


def test_a_process_s_own_run_is_topped_up_and_resumed_by_a_variable(enter, shell, sidecar):
    remote = sidecar("budgets: [{name: b, scope: run, max_cost: 0}]")
    shell.env |= remote.env | {"OUTLAY_ADMIN_TOKEN": remote.options.admin_token}
    shell.write("agent.py", ASK + "ask()")
    refusal = enter("python agent.py").stderr
    follow(enter, refusal)
    assert enter(f"{advice(refusal, 'OUTLAY_RUN_ID=')} python agent.py").returncode == 0


@pytest.mark.parametrize("tenant", [AWKWARD, "new\nline \x1b[2J '\\ é\u200b"])
def test_a_caller_s_text_stays_text_in_a_suggested_command(enter, shell, sidecar, tenant):
    remote = sidecar(HOUSE_MODEL + "budgets: [{name: b, scope: standing, by: [t], max_cost: 1500}]")
    shell.env |= remote.env | {"OUTLAY_ADMIN_TOKEN": remote.options.admin_token}
    agent = Agent(remote, scope("run", "r", {"t": tenant}))
    many = {"candidates": 100}
    refusal = agent.reserve(2000, demand=many)["refusal"]["message"]
    assert refusal.isprintable()
    follow(enter, refusal)
    assert agent.reserve(2000, demand=many)["held_cost_nanos"] == 200_000 * CENT


def test_a_price_is_given_as_a_flag(launch):
    program = f"ask({AWKWARD!r})"
    flags = re.findall("`(--models [^`]*)`", launch("--max-cost 1", program))
    assert len(flags) == 2
    for flag in flags:
        filled = flag.replace("KNOWN_MODEL", "gpt-4o").replace("USD", "1").replace("TOKENS", "999")
        assert launch(f"--max-cost 1 {filled}", program) == ""


def test_a_size_is_added_to_the_policy_s_glob_so_that_its_price_still_applies(launch, shell):
    shell.write("p.yaml", "models: {'House-*': {usd_per_mtok: {input: 1, output: 1}}}")
    flags, program = "--max-cost 1 --policy p.yaml", "ask('house-1', max_tokens=None)"
    flag = advice(launch(flags, program), "--models ").replace("TOKENS", "999")
    assert launch(f"{flags} {flag}", program) == ""


def test_the_suggested_hold_fits_under_the_cap(launch):
    program = "for _ in range(2):\n    ask(tools=[{'type': 'browser_search'}])"
    flag = advice(launch("--max-cost 0.25", program), "outlay run ").removeprefix("outlay run")
    assert launch(f"--max-cost 0.25 {flag}", program) == ""


def test_the_wait_is_given_as_a_flag(launch, provider):
    provider.script = Answer(output_tokens=1)
    # The first reply is left unread, and so holds its room, until a timer closes it.
    program = """
import threading
body = {"model": "gpt-4o", "messages": [], "max_tokens": 10, "stream": True}
held = client.send(client.build_request("POST", "/chat/completions", json=body), stream=True)
if os.path.exists("mended"):
    threading.Timer(0.3, held.read).start()
open("mended", "w").close()
ask()
"""
    refusal = launch("--max-output-tokens 19 --max-wait-ms 0", program)
    assert "BudgetBusy" in refusal
    flag = advice(refusal, "outlay run ").removeprefix("outlay run")
    assert launch(f"--max-output-tokens 19 {flag}", program) == ""


def test_tools_are_classed_by_flags(launch, enter):
    program = """
tools = outlay.dispatcher({name: lambda: "done" for name in ("get_a", "send", "drop")})
for name in ("get_a", "get_a", "get_a", "send", "send", "drop"):
    tools(name, {})
"""
    classes = "--read-tool 'get_*' --write-tool '*' --destructive-tool drop"
    assert launch(f"--run-id r --max-writes 9 {classes}", program) == ""
    assert '"writes": 2,\n    "destructive": 1' in enter("outlay show r --json").stdout


def test_approvals_are_turned_on_by_a_flag(launch):
    program = """
import json
sidecar = httpx2.HTTPTransport(uds=os.environ["OUTLAY_URL"].removeprefix("unix://"), verify=False)
context = {"scopes": json.loads(os.environ["OUTLAY_SCOPE"])}
body = {"context": context, "id": "a", "effect": "write", "amount": 1, "reason": "more"}
reply = httpx2.Client(transport=sidecar).post("http://localhost/v1/request_budget", json=body)
assert reply.json().get("status") == "pending", reply.text
"""
    flag = advice(launch("--max-writes 0", program), "outlay run ").removeprefix("outlay run")
    assert launch(f"--max-writes 0 {flag}", program) == ""


@pytest.mark.parametrize(
    "flag",
    [
        "--models '{a: {like: gpt-4o}}'",
        "--read-tool '*'",
        "--write-tool a",
        "--destructive-tool a",
        "--max-wait-ms 0",
        "--approvals",
    ],
)
def test_no_flag_changes_the_policy_of_another_sidecar(enter, shell, sidecar, flag):
    shell.env |= sidecar().env
    result = enter(f"outlay run {flag} touch ran")
    assert result.returncode == 2
    assert f"{flag.split()[0]} cannot apply" in result.stderr
    assert not (shell.folder / "ran").exists()


def test_another_sidecar_suggests_only_its_policy(launch, shell, sidecar):
    shell.env |= sidecar().env
    refusal = launch("--max-cost 1", "ask('nameless')")
    assert "Add to the policy: models:" in refusal and "--models" not in refusal
