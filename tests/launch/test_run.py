import json
import os
import pty
import signal
import sys
from decimal import Decimal

import pytest

from tests.launch.harness import OUTLAY, PATIENCE, RUNAWAY, is_alive
from tests.rig.programs import eventually
from tests.rig.provider import Answer

CROWD = """
import multiprocessing, threading
from concurrent.futures import ThreadPoolExecutor
import openai, outlay

def call(client, together):
    together.wait()
    try:
        client.chat.completions.create(
            model="house", messages=[{"role": "user", "content": "Hi"}], max_completion_tokens=1000
        )
    except outlay.BudgetExhausted:
        return 1
    return 0

def sixteen_calls(ready, refusals):
    client, together = openai.OpenAI(), threading.Barrier(16, ready.wait)
    with ThreadPoolExecutor(16) as pool:
        refusals.put(sum(pool.map(call, [client] * 16, [together] * 16)))

if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    ready, refusals = context.Barrier(4), context.SimpleQueue()
    workers = [context.Process(target=sixteen_calls, args=(ready, refusals)) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert not any(worker.exitcode for worker in workers)
    print(sum(refusals.get() for _ in workers))
"""
HOUSE_MODEL = """
models:
  house:
    usd_per_mtok: {input: 0.001, output: 100}
    context_window: 100000
    max_output_tokens: 4000
"""
WAITER = """
import os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
print(os.getpid(), flush=True)
sys.stdin.read()
"""
SIDECAR_DOWN = {"OUTLAY_URL": "unix:///nowhere", "OUTLAY_TIMEOUT": "0.3"}
VARIABLES = "import json, os; print(json.dumps(dict(os.environ)))"


def show(shell, run_id):
    return json.loads(shell.run(OUTLAY, "show", run_id, "--json").stdout)


def test_64_calls_from_4_processes_with_room_for_10_bill_10(shell, provider):
    provider.script = Answer(input_tokens=7, output_tokens=1000, delay=0.05)
    shell.write("crowd.py", CROWD)
    shell.write("policy.yaml", HOUSE_MODEL)
    flags = ["--policy", "policy.yaml", "--max-cost", "1.05", "--run-id", "crowd"]
    command = [OUTLAY, "run", *flags, "--", sys.executable, "crowd.py"]

    first = shell.run(*command, env=provider.env)
    assert (first.stdout, provider.calls) == ("54\n", 10), first.stderr
    again = shell.run(*command, env=provider.env)
    assert (again.stdout, provider.calls) == ("64\n", 10), again.stderr

    billed = (provider.input_tokens * Decimal("0.001") + provider.output_tokens * 100) / 10**6
    assert billed == Decimal("1.00000007")
    assert show(shell, "crowd")["spent"]["cost_nanos"] == billed * 10**9
    assert "$1.00000007 " in shell.run(OUTLAY, "show", "crowd").stdout
    assert "$1.00000007 of $1.05" in first.stderr


def test_runs_at_once_share_the_ledger_and_keep_their_own_policies(shell, provider):
    shared = "budgets:\n- {name: all, scope: standing, max_model_requests: 7}\n"
    shell.write("loose.yaml", shared)
    shell.write("tight.yaml", shared + "- {name: tight, scope: run, max_model_requests: 1}")
    shell.write("agent.py", "input()" + RUNAWAY)
    tight, *others = [
        shell.start(OUTLAY, "run", "--policy", policy, sys.executable, "agent.py", env=provider.env)
        for policy in ("tight.yaml", "loose.yaml", "loose.yaml")
    ]
    assert "'tight'" in tight.communicate("go\n", PATIENCE)[1]
    assert provider.calls == 1
    for run in others:
        print("go", file=run.stdin, flush=True)
    assert all("'all'" in run.communicate(timeout=PATIENCE)[1] for run in others)
    assert provider.calls == 7


def test_a_run_inside_a_run_counts_against_both(shell, provider):
    shell.write("agent.py", RUNAWAY)
    outer = [OUTLAY, "run", "--run-id", "outer", "--max-model-requests", "3", "--"]
    inner = [OUTLAY, "run", "--max-model-requests", "10", "--"]
    result = shell.run(*outer, *inner, sys.executable, "agent.py", env=provider.env)
    assert provider.calls == 3
    assert "no guarded process" not in result.stderr
    [child] = show(shell, "outer")["children"]
    assert child["spent"]["model_requests"] == 3


def test_the_cap_holds_when_the_store_is_killed_mid_run(shell, provider):
    def kill_store_at_third_call(request):
        if provider.calls == 2:
            os.kill(int((shell.home / "store/valkey.pid").read_text()), signal.SIGKILL)
        return "Hi"

    provider.script = kill_store_at_third_call
    shell.write("agent.py", RUNAWAY)
    flags = ["--run-id", "r", "--max-model-requests", "6"]
    result = shell.run(OUTLAY, "run", *flags, sys.executable, "agent.py", env=provider.env)
    assert provider.calls == 6, result.stderr
    assert show(shell, "r")["spent"]["input_tokens"] == provider.input_tokens


def test_an_agent_that_outlives_a_killed_launcher_sends_nothing(shell, provider):
    shell.write("agent.py", "print(flush=True); input()" + RUNAWAY)
    env = provider.env | {"OUTLAY_TIMEOUT": "0.5"}
    launcher = shell.start(OUTLAY, "run", "--max-cost", "1", sys.executable, "agent.py", env=env)
    launcher.stdout.readline()
    server = int((shell.home / "store/valkey.pid").read_text())
    launcher.kill()
    assert "SidecarUnavailable" in launcher.communicate("go\n", PATIENCE)[1]
    assert provider.requests == []
    eventually(lambda: not is_alive(server))


def test_with_the_sidecar_down_the_program_is_not_started(shell):
    result = shell.run(OUTLAY, "run", "touch", "ran", env=SIDECAR_DOWN)
    assert result.returncode == 1
    assert "does not answer" in result.stderr
    assert not (shell.folder / "ran").exists()


def test_failing_open_starts_it_all_the_same(shell):
    env = SIDECAR_DOWN | {"OUTLAY_FAIL_OPEN": "true"}
    result = shell.run(OUTLAY, "run", "sh", "-c", "exit 7", env=env)
    assert result.returncode == 7
    assert "OUTLAY_FAIL_OPEN" in result.stderr


def test_the_summary_waits_for_a_store_that_is_restarting(shell):
    kill_store = 'kill -9 $(cat "$OUTLAY_HOME/store/valkey.pid")'
    assert "finished. It has spent" in shell.run(OUTLAY, "run", "sh", "-c", kill_store).stderr


def test_a_summary_that_nobody_reads_leaves_the_exit_code_alone(shell):
    launcher = shell.start(OUTLAY, "run", "sh", "-c", "exit 7", env={"PYTHONUNBUFFERED": ""})
    launcher.stderr.close()
    assert launcher.wait(PATIENCE) == 7


def test_streams_arguments_and_the_exit_code_are_the_program_s(shell):
    script = 'cat; echo "$@"; yes | head -n 1; exit 7'
    flags = ["--run-id", "r"]
    result = shell.run(OUTLAY, "run", *flags, "sh", "-c", script, "--", "--help", input="in\n")
    assert (result.returncode, result.stdout) == (7, "in\n--help\ny\n")
    assert "Broken pipe" not in result.stderr
    assert "no budget is set" in result.stderr
    assert "no guarded process connected" in result.stderr
    assert show(shell, "r")["status"] == "failed"


def test_an_unguarded_restart_is_reported_and_cannot_raise_the_limit(shell, provider):
    shell.write("agent.py", RUNAWAY)
    run = [OUTLAY, "run", "--run-id", "r", "--max-cost"]
    first = shell.run(*run, "1", sys.executable, "agent.py", env=provider.env)
    assert first.returncode == 0
    assert "no guarded process" not in first.stderr
    assert "no budget" not in first.stderr
    again = shell.run(*run, "5", "true")
    assert "keeps its lower limit: max_cost $1.00" in again.stderr
    assert "no guarded process connected" in again.stderr


def test_every_limit_flag_reaches_the_ledger(shell):
    counts = ["model_requests", "turns", "input_tokens", "output_tokens", "wall_ms", "writes"]
    limits = {f"max_{name}": 10**6 + n for n, name in enumerate([*counts, "destructive"])}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in limits.items()]
    flags += ["--max-cost=0.000000003", "--unbounded-hold=0.5", "--run-id=r"]
    result = shell.run(OUTLAY, "run", *flags, sys.executable, "-c", VARIABLES)
    [scope] = json.loads(json.loads(result.stdout)["OUTLAY_SCOPE"])
    assert scope["unbounded_hold_nanos"] == 500_000_000
    assert show(shell, "r")["caps"][0]["limits"] == limits | {"max_cost_nanos": 3}


def test_the_agent_gets_no_secret_that_could_raise_its_cap(shell, sidecar, redis_url):
    secrets = {"OUTLAY_ADMIN_TOKEN": "admin-secret", "OUTLAY_REDIS_URL": redis_url}
    remote = sidecar(token="agent-token", admin_token="admin-secret").env
    result = shell.run(OUTLAY, "run", sys.executable, "-c", VARIABLES, env=remote | secrets)
    assert json.loads(result.stdout)["OUTLAY_TOKEN"] == "agent-token"
    assert not any(secret in result.stdout for secret in secrets.values())
    assert "It has spent $0.00" in result.stderr


@pytest.mark.parametrize("way", [[], ["env", "-u", "OUTLAY_URL"]], ids=str)
def test_an_agent_cannot_top_itself_up_through_an_embedded_sidecar(shell, way):
    grant = [*way, OUTLAY, "grant", "r", "--max-cost", "9", "--why", "more"]
    result = shell.run(OUTLAY, "run", "--run-id", "r", "--max-cost", "1", *grant)
    assert result.returncode == 1
    assert show(shell, "r")["caps"][0]["limits"] == {"max_cost_nanos": 10**9}


def test_an_agent_cannot_raise_its_cap_by_editing_the_policy(shell, provider):
    shell.write("policy.yaml", "budgets: [{name: cap, scope: run, max_model_requests: 1}]")
    shell.write("agent.py", RUNAWAY)
    # Long enough for a sidecar that watched the file to take the change up.
    script = f"echo 'budgets: []' > policy.yaml; sleep 3; {sys.executable} agent.py"
    shell.run(OUTLAY, "run", "--policy", "policy.yaml", "sh", "-c", script, env=provider.env)
    assert provider.calls == 1


def test_the_agent_is_told_nothing_of_the_embedded_store(shell):
    given = json.loads(shell.run(OUTLAY, "run", sys.executable, "-c", VARIABLES).stdout)
    added = {name for name in given.keys() - shell.env.keys() if name.startswith("OUTLAY_")}
    assert not any("TOKEN" in name or "REDIS" in name for name in added)
    assert not any("valkey" in given[name] for name in added)


def test_a_configured_redis_takes_the_embedded_store_s_place(shell, sidecar, redis_url):
    shell.run(OUTLAY, "run", "--run-id", "r", "true", env={"OUTLAY_REDIS_URL": redis_url})
    assert sidecar().run("r")["status"] == "ok"
    assert not (shell.home / "store").exists()


@pytest.mark.parametrize(
    ("signum", "exit_code"), [(signal.SIGTERM, 42), (signal.SIGINT, 130), (signal.SIGHUP, 129)]
)
def test_signals_are_passed_on(shell, signum, exit_code):
    def as_from_a_terminal():  # a job in the background inherits an ignored SIGINT
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    launcher = shell.start(
        OUTLAY, "run", sys.executable, "-c", WAITER, preexec_fn=as_from_a_terminal
    )
    agent = int(launcher.stdout.readline())
    launcher.send_signal(signum)
    assert launcher.wait(PATIENCE) == exit_code
    assert not is_alive(agent)
    assert "It has spent" in launcher.stderr.read()


def test_the_program_has_the_terminal_and_gets_each_ctrl_c_once(shell):
    program = """
import signal
signal.signal(signal.SIGINT, lambda *_: None)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
print("hello", input("name? "), flush=True)
interrupts = 0
while signal.sigwait([signal.SIGINT, signal.SIGTERM]) == signal.SIGINT:
    interrupts += 1
    print("interrupted", flush=True)
raise SystemExit(interrupts)
"""
    terminal, device = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), None)
    launcher = shell.start(
        *(OUTLAY, "run", sys.executable, "-c", program),
        preexec_fn=lambda: os.login_tty(device),
        **streams,
    )

    def read_until(text):
        seen = b""
        while text not in seen:
            seen += os.read(terminal, 1024)

    read_until(b"name? ")
    os.write(terminal, b"Ada\n")
    read_until(b"hello Ada")
    # Held back, the launcher would pass its own copy on only after the program had taken one.
    launcher.send_signal(signal.SIGSTOP)
    os.write(terminal, b"\x03")
    read_until(b"interrupted")
    launcher.send_signal(signal.SIGCONT)
    launcher.terminate()
    read_until(b"Details:")
    assert launcher.wait(PATIENCE) == 1
    os.close(terminal)
    os.close(device)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "cause"),
    [
        (["--max-cost", "-1"], 2, "--max-cost: '-1' is negative"),
        (["--max-cost", "nan"], 2, "--max-cost: 'nan'"),
        (["--max-cost", ""], 2, "--max-cost: ''"),
        (["--max-cost", "1", "--max-cost", "100"], 2, "given twice"),
        (["--max-cost", "1", "--max-cost-nanos", "100"], 2, "given twice"),
        (["--max-writes", "1.5"], 2, "--max-writes: '1.5' is not a whole number"),
        (["--max-turns", "9" * 20], 2, "--max-turns"),
        (["--max-cots", "1"], 2, "--max-cost"),
        (["--unbounded-hold", "lots"], 2, "--unbounded-hold: 'lots'"),
        (["--unbounded-hold", "0"], 2, "past every cap"),
        (["--kill-after", "-1"], 2, "--kill-after: '-1' is not a number of seconds"),
        (["--kill-after", "nan"], 2, "--kill-after: 'nan'"),
        (["--kill-after", "5m"], 2, "--kill-after: '5m'"),
        (["--models", "gpt-4o"], 2, "--models takes entries"),
        (["python agent.py"], 127, "separate words"),
        (["KEY=value"], 127, "Set variables before"),
        (["--run-id", ""], 2, "--run-id"),
        (["--policy", "missing.yaml"], 2, "missing.yaml"),
        (["--policy", "typo.yaml"], 2, "max_cots"),
        (["no-such-program"], 127, "command not found"),
        (["./typo.yaml"], 126, "not an executable"),
    ],
    ids=str,
)
def test_a_mistake_is_named_and_changes_nothing(shell, arguments, exit_code, cause):
    shell.write("typo.yaml", "budgets:\n- {name: a, scope: run, max_cots: 1}")
    result = shell.run(OUTLAY, "run", *arguments, "touch", "ran")
    assert result.returncode == exit_code
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert not (shell.folder / "ran").exists()
    assert not shell.home.exists()


def test_a_policy_is_never_silently_ignored(shell, sidecar):
    shell.write("policy.yaml", HOUSE_MODEL)
    result = shell.run(OUTLAY, "run", "--policy", "policy.yaml", "true", env=sidecar().env)
    assert result.returncode == 2
    assert "OUTLAY_URL" in result.stderr
