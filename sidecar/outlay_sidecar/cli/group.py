"""Runs a program in a process group of its own, so that it can be ended with all that it started.

The shell still sees one job. The terminal stays with this process's group, which may hold the rest
of a pipeline and the script that started it, until the program needs it. Each group then gets the
terminal when it asks, and the keyboard's signals are passed from one to the other.
"""

import os
import signal
import termios
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from outlay_sidecar.cli.job import ENDING_SIGNALS, Job

# The kernel stops a group with one of these when it uses a terminal that another group has.
_NEEDS_TERMINAL = {signal.SIGTTIN, signal.SIGTTOU}
_POLL_S = 0.02


class GroupJob(Job):
    _SIGNALS: ClassVar = Job._SIGNALS | _NEEDS_TERMINAL | {signal.SIGTSTP, signal.SIGWINCH}
    _SPAWN_OPTIONS: ClassVar = {"setpgroup": 0}
    _WAIT_OPTIONS = os.WUNTRACED

    def __init__(self) -> None:
        super().__init__()
        self.was_ended = False  # by `end`
        self.before_sigterm: Callable[[], None] = lambda: None  # is passed on
        self._ending = threading.Lock()
        self._has_exited = False
        self._is_suspending = False
        self._terminal = _Terminal()

    def run(self, command: list[str], environment: Mapping[str, str]) -> int:
        # macOS drops a signal that would be ignored, even while it is blocked.
        signal.signal(signal.SIGWINCH, lambda *_: None)
        try:
            return super().run(command, environment)
        finally:
            self._terminal.close()

    def end(self, grace_s: float) -> None:
        """From any thread: send SIGTERM, and SIGKILL to whatever is left after `grace_s`."""
        with self._ending:
            if self._has_exited or self.was_ended or not self._pid:
                return
            self.was_ended = True
            self._signal_group(signal.SIGTERM)
            self._signal_group(signal.SIGCONT)  # a stopped process would not act on it
            deadline = time.monotonic() + grace_s
            while self._signal_group(0):
                if time.monotonic() >= deadline:
                    self._signal_group(signal.SIGKILL)
                    return
                time.sleep(_POLL_S)

    def _on_signal(self, signum: int, from_terminal: bool) -> None:
        if signum in _NEEDS_TERMINAL:
            # Another command of the pipeline, such as a pager, has been stopped for the terminal.
            if self._terminal.move(self._pid, os.getpgrp()):
                os.killpg(os.getpgrp(), signal.SIGCONT)
            elif not self._terminal.is_with(os.getpgrp()):
                self._suspend()
        elif signum == signal.SIGTSTP:
            self._suspend()
        elif signum in ENDING_SIGNALS or signum == signal.SIGWINCH:
            if signum == signal.SIGTERM:
                self.before_sigterm()
            self._signal_group(signum)
        else:
            super()._on_signal(signum, from_terminal)

    def _suspend(self) -> None:
        """Stops the program. This process stops once it has."""
        self._is_suspending = True
        self._signal_group(signal.SIGTSTP)

    def _on_stop(self, signum: int) -> None:
        ours = os.getpgrp()
        if signum in _NEEDS_TERMINAL:
            if not (self._terminal.move(ours, self._pid) or self._terminal.is_with(self._pid)):
                _stop(signum, whole_group=True)  # the job is in the background
                time.sleep(_POLL_S)  # with no shell to resume it, this would otherwise spin
        elif self._terminal.move(self._pid, ours):
            _stop(signal.SIGTSTP, whole_group=True)  # Ctrl-Z reached only the program
            self._terminal.move(ours, self._pid)
        elif self._is_suspending:
            _stop(signal.SIGTSTP, whole_group=False)
        else:
            return  # someone stopped just the program, and it is for them to resume it
        self._is_suspending = False
        self._signal_group(signal.SIGCONT)

    def _on_exit(self, code: int) -> int:
        with self._ending:  # the rest of the group may still be ending
            self._has_exited = True
        had_terminal = self._terminal.move(self._pid, os.getpgrp())
        if had_terminal and self.was_ended:
            self._terminal.restore_modes()
        elif had_terminal and code == -signal.SIGINT:
            os.killpg(os.getpgrp(), signal.SIGINT)  # Ctrl-C is meant for the calling script too
        return super()._on_exit(code)

    def _signal_group(self, signum: int) -> bool:
        """Returns whether the group still has a process."""
        try:
            os.killpg(self._pid, signum)
        except (ProcessLookupError, PermissionError):  # macOS gives the latter for zombies
            return False
        return True


def _stop(signum: int, whole_group: bool) -> None:
    """Stops this process as the terminal would have, and returns once it is resumed."""
    if whole_group:
        os.killpg(os.getpgrp(), signum)
    else:
        os.kill(os.getpid(), signum)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signum})
    signal.pthread_sigmask(signal.SIG_BLOCK, {signum})


class _Terminal:
    """This process's controlling terminal. Without one, no group ever has it."""

    def __init__(self) -> None:
        self._file = -1
        self._modes: list[Any] | None = None
        with suppress(OSError):
            self._file = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)

    def is_with(self, group: int) -> bool:
        try:
            return os.tcgetpgrp(self._file) == group
        except OSError:
            return False

    def move(self, holder: int, group: int) -> bool:
        """Gives it to `group` if `holder` has it, and returns whether it did."""
        if not self.is_with(holder):
            return False
        with suppress(OSError, termios.error):
            self._modes = self._modes or termios.tcgetattr(self._file)
            os.tcsetpgrp(self._file, group)
        return True

    def restore_modes(self) -> None:
        """A program that is killed cannot turn the echo back on."""
        if self._modes:
            with suppress(termios.error):
                termios.tcsetattr(self._file, termios.TCSANOW, self._modes)

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._file)
