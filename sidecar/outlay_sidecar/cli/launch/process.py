"""Runs a program as a shell would, and stands in for it until it ends.

The program stays in this process group. So it keeps the terminal, and whatever stops or kills the
group reaches it too.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from outlay_sidecar.embedded.threads import start_thread

_FROM_KEYS = {signal.SIGINT, signal.SIGQUIT}
_PASSED_ON = _FROM_KEYS | {signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_SI_KERNEL = 0x80


@contextmanager
def signals_held() -> Iterator[None]:
    """Keep the signals meant for a program from ending this process, until the block is over."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    try:
        yield
    finally:
        for late in signal.sigpending() & _PASSED_ON:
            signal.sigwait({late})
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def run_to_end(command: list[str], environment: Mapping[str, str]) -> int:
    """Run a program under `signals_held`, and give its exit code as a shell reports it."""
    if early := signal.sigpending() & _PASSED_ON:
        return 128 + int(min(early))
    pid = os.posix_spawnp(
        command[0], command, environment, setsigmask=(), setsigdef=_IGNORED_BY_PYTHON
    )
    ended = threading.Event()
    relay = start_thread("outlay-signals", lambda: _pass_signals_on(pid, until=ended))
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    ended.set()
    os.kill(os.getpid(), signal.SIGUSR1)  # wakes the relay
    relay.join()
    return exit_code if exit_code >= 0 else 128 - exit_code


def _pass_signals_on(pid: int, until: threading.Event) -> None:
    while True:
        signum, from_terminal = _next_signal()
        if until.is_set():
            return
        # The terminal signals the whole group, and a second Ctrl-C would cut clean-up short.
        if not (from_terminal and signum in _FROM_KEYS):
            with suppress(ProcessLookupError):
                os.kill(pid, signum)


def _next_signal() -> tuple[int, bool]:
    """A signal, and whether the terminal sent it. macOS does not name a signal's sender."""
    if sys.platform == "darwin":
        return signal.sigwait(_PASSED_ON), os.isatty(0)
    received = signal.sigwaitinfo(_PASSED_ON)
    return received.si_signo, received.si_code == _SI_KERNEL
