"""Runs a program and waits for it as a shell would, passing on the signals meant for it."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

from outlay_sidecar.embedded.store import start_thread

_KEYBOARD_SIGNALS = {signal.SIGINT, signal.SIGQUIT}
ENDING_SIGNALS = _KEYBOARD_SIGNALS | {signal.SIGTERM, signal.SIGHUP}
_USER_SIGNALS = {signal.SIGUSR1, signal.SIGUSR2}
# The program would inherit these as ignored, unless they are reset.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_SI_KERNEL = 0x80  # Linux's si_code for a signal from the kernel, as a terminal's are
# The thread that waits for the program wakes the main one with this, which nothing else here uses.
_WAKE = signal.SIGVTALRM


class Job:
    """The program stays in this process group.

    So it keeps the terminal, and whatever stops or kills the group reaches it too.
    """

    _SIGNALS: ClassVar[set[signal.Signals]] = ENDING_SIGNALS | _USER_SIGNALS
    _SPAWN_OPTIONS: ClassVar[dict[str, Any]] = {}
    _WAIT_OPTIONS = 0

    def __init__(self) -> None:
        self._pid = 0

    @contextmanager
    def signals_blocked(self) -> Iterator[None]:
        """Block the signals that are meant for the program, so that they do not end its parent."""
        blocked = self._SIGNALS | {_WAKE}
        before = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
        try:
            yield
        finally:
            for late in signal.sigpending() & blocked:
                signal.sigwait({late})
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def run(self, command: list[str], environment: Mapping[str, str]) -> int:
        """Run the program under `signals_blocked`, and return its exit code as a shell would."""
        if early := signal.sigpending() & Job._SIGNALS:
            return 128 + int(min(early))
        options = {"setsigmask": (), "setsigdef": _IGNORED_BY_PYTHON, **self._SPAWN_OPTIONS}
        self._pid = os.posix_spawnp(command[0], command, environment, **options)
        statuses, main = deque[int](), threading.get_ident()
        waiter = start_thread("outlay-job", lambda: self._wait(statuses, main))
        while True:
            signum, from_terminal = _next_signal(self._SIGNALS | {_WAKE})
            while statuses:
                if not os.WIFSTOPPED(status := statuses.popleft()):
                    waiter.join()
                    return self._on_exit(os.waitstatus_to_exitcode(status))
                self._on_stop(os.WSTOPSIG(status))
            if signum != _WAKE:
                self._on_signal(signum, from_terminal)

    def _wait(self, statuses: deque[int], main_thread: int) -> None:
        while True:
            try:
                status = os.waitpid(self._pid, self._WAIT_OPTIONS)[1]
            except ChildProcessError:  # SIGCHLD is ignored, so the kernel kept no status
                status = 1 << 8
            statuses.append(status)
            signal.pthread_kill(main_thread, _WAKE)
            if not os.WIFSTOPPED(status):
                return

    def _on_signal(self, signum: int, from_terminal: bool) -> None:
        # The terminal has already signalled the whole group. A second Ctrl-C would interrupt the
        # program's clean-up.
        if not (from_terminal and signum in _KEYBOARD_SIGNALS):
            with suppress(ProcessLookupError):
                os.kill(self._pid, signum)

    def _on_stop(self, signum: int) -> None:
        """Called only if `_WAIT_OPTIONS` asks to hear of stops."""

    def _on_exit(self, code: int) -> int:
        """`code` is negative if a signal ended the program."""
        return code if code >= 0 else 128 - code


def _next_signal(wanted: set[signal.Signals]) -> tuple[int, bool]:
    """A signal, and whether the terminal sent it. That is a guess on macOS, which does not say."""
    if sys.platform == "darwin":
        return signal.sigwait(wanted), os.isatty(0)
    received = signal.sigwaitinfo(wanted)
    return received.si_signo, received.si_code == _SI_KERNEL
