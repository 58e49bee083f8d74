"""Each launcher here has a session of its own, so no signal of its can reach the test runner."""

import os
import pty
import re
import select
import signal
import sys
import termios

import pytest

from tests.launch.agents import ASK
from tests.launch.harness import OUTLAY, PATIENCE, is_alive
from tests.rig.programs import eventually, require

KILLED = 79
RUN = f"{OUTLAY} run --run-id r --max-cost 0 --kill-after 0.2"
# It starts one child that cleans up when it is told to end, and one that will not end.
FAMILY = (
    ASK
    + """
import subprocess
for trap in ("touch cleaned; exit", ""):
    script = f"trap '{trap}' TERM; echo $$; while :; do sleep 0.1; done"
    child = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, text=True)
    print(child.stdout.readline(), end="", flush=True)
while True:
    try_to_ask()
"""
)
CHAT = """
import os
print(f"ready {os.getpid()}.", flush=True)
while (line := input()) != "bye":
    print("heard", line.upper(), flush=True)
"""
SLEEPER = "import os, signal; print(f'ready {os.getpid()}.', flush=True); signal.pause()"


def in_sh(shell, script, **options):
    return shell.run("sh", "-c", script, start_new_session=True, **options)


def test_the_command_and_its_children_end_and_the_caller_carries_on(shell, provider):
    shell.write("agent.py", FAMILY)
    script = f'({RUN} {sys.executable} agent.py; echo "code $?") | (cat; echo piped); echo after'
    result = in_sh(shell, script, env=provider.env)
    *children, code, piped, after = result.stdout.splitlines()
    assert (code, piped, after) == (f"code {KILLED}", "piped", "after"), result.stderr
    assert len(children) == 2 and (shell.folder / "cleaned").exists()
    eventually(lambda: not any(map(is_alive, children)))
    assert "--kill-after 0.2" in result.stderr and "stopped by its budget" in result.stderr
    assert "budget_exhausted" in shell.run(OUTLAY, "show", "r").stdout


def test_a_nested_command_with_a_group_of_its_own_ends_too(shell, provider):
    shell.write("agent.py", FAMILY)
    result = in_sh(
        shell, f"{RUN} {OUTLAY} run --kill-after 999 {sys.executable} agent.py", env=provider.env
    )
    children = result.stdout.split()
    assert (result.returncode, len(children)) == (KILLED, 2)
    eventually(lambda: not any(map(is_alive, children)))


def test_a_command_that_hangs_is_ended_once_its_time_is_up(shell, sidecar):
    env = sidecar(token="agents").env
    result = in_sh(shell, f"{OUTLAY} run --max-wall-ms 1 --kill-after 0 sleep 999", env=env)
    assert result.returncode == KILLED


def test_a_subagent_s_limit_ends_nothing(shell, provider):
    shell.write(
        "agent.py",
        ASK + "with outlay.subagent('w', max_cost=0):\n    try_to_ask()\ninput()\nsys.exit(7)",
    )
    command = [OUTLAY, "run", "--max-cost", "1", "--kill-after", "0", sys.executable, "agent.py"]
    launcher = shell.start(*command, env=provider.env, start_new_session=True)
    # The answer that brought this line would have ended the command too.
    assert "The subagent 'w'" in launcher.stderr.readline()
    launcher.communicate("\n", PATIENCE)
    assert launcher.returncode == 7


def test_a_signal_to_the_launcher_reaches_the_whole_group(shell):
    command = [OUTLAY, "run", "--kill-after", "9", "sh", "-c", "sleep 999 & echo $!; wait"]
    launcher = shell.start(*command, start_new_session=True)
    grandchild = launcher.stdout.readline().strip()
    launcher.terminate()
    assert launcher.wait(PATIENCE) == 128 + signal.SIGTERM
    eventually(lambda: not is_alive(grandchild))


class Terminal:
    """An interactive bash, with job control."""

    def __init__(self, shell, env):
        self.keyboard, self.device = pty.openpty()
        self._unread = ""
        shell.start(
            *(require("bash"), "--norc", "--noprofile", "--noediting", "-i"),
            env=env | {"PS1": "prompt> ", "HISTFILE": os.devnull},
            preexec_fn=self._log_in,
            **dict.fromkeys(("stdin", "stdout", "stderr")),
        )
        self.expect("prompt> ")

    def _log_in(self):
        # A test runner in the background may have inherited these as ignored.
        for signum in (signal.SIGINT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
            signal.signal(signum, signal.SIG_DFL)
        os.login_tty(self.device)

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def expect(self, pattern):
        while not (found := re.search(pattern, self._unread)):
            assert select.select([self.keyboard], [], [], PATIENCE)[0], self._unread
            self._unread += os.read(self.keyboard, 4096).decode()
        self._unread = self._unread[found.end() :]
        return found

    def start(self, command):
        """Returns the id of the program's process."""
        self.type(f"{command}\n")
        return self.expect(r"ready (\d+)\.")[1]

    def exit_code(self):
        self.expect("prompt> ")
        self.type("echo code=$?.\n")
        return int(self.expect(r"code=(\d+)\.")[1])


@pytest.fixture
def terminal(shell, provider):
    shell.write("chat.py", CHAT)
    shell.write("sleeper.py", SLEEPER)
    terminal = Terminal(shell, provider.env)
    yield terminal
    os.close(terminal.keyboard)
    os.close(terminal.device)


def is_stopped(shell, pid):
    return shell.run("ps", "-o", "stat=", "-p", pid).stdout.strip().startswith("T")


def test_the_program_reads_the_terminal_and_can_be_suspended_and_resumed(terminal, shell):
    pid = terminal.start(f"{RUN} {sys.executable} chat.py")
    terminal.type("one\n")
    terminal.expect("heard ONE")
    terminal.type("\x1a")
    terminal.expect("(?s)Stopped.*prompt> ")
    assert is_stopped(shell, pid)
    terminal.type("fg\ntwo\n")
    terminal.expect("heard TWO")
    terminal.type("bye\n")
    terminal.expect("Details:")
    assert terminal.exit_code() == 0


def test_a_program_that_never_reads_is_suspended_and_interrupted_from_the_keyboard(terminal, shell):
    pid = terminal.start(f"{RUN} {sys.executable} sleeper.py")
    terminal.type("\x1a")
    terminal.expect("(?s)Stopped.*prompt> ")
    assert is_stopped(shell, pid)
    terminal.type("fg\n")
    eventually(lambda: not is_stopped(shell, pid))
    terminal.type("\x03")
    terminal.expect("Details:")
    assert terminal.exit_code() == 130


def test_a_background_job_that_reads_waits_for_the_foreground(terminal):
    terminal.type("set -b\n")
    terminal.start(f"{RUN} {sys.executable} chat.py &")
    terminal.expect("Stopped")
    terminal.type("fg\none\n")
    terminal.expect("heard ONE")
    terminal.type("bye\n")
    terminal.expect("Details:")


def test_ctrl_c_ends_the_calling_script_too(terminal):
    terminal.start(f"sh -c '{RUN} {sys.executable} chat.py; exit 5'")
    terminal.type("one\n")
    terminal.expect("heard ONE")
    terminal.type("\x03")
    assert terminal.exit_code() == 130


def test_a_pager_in_the_pipeline_can_read_the_terminal_after_the_program_has(terminal, shell):
    shell.write("agent.py", "print(input(), flush=True); open('done').read()")
    os.mkfifo(shell.folder / "done")
    pager = "sh -c 'read a; echo got-$a; read b </dev/tty; echo got-$b; : >done'"
    terminal.type(f"{RUN} {sys.executable} agent.py | {pager}\none\n")
    terminal.expect("got-one")
    terminal.type("two\n")
    terminal.expect("got-two")
    terminal.expect("Details:")


def test_a_killed_program_leaves_the_terminal_as_it_found_it(terminal, shell):
    shell.write("agent.py", ASK + "import tty; tty.setraw(0); try_to_ask(); sys.stdin.read()")
    terminal.type(f"{RUN} {sys.executable} agent.py\n")
    terminal.expect("Details:")
    assert termios.tcgetattr(terminal.device)[3] & termios.ECHO
    assert terminal.exit_code() == KILLED
