"""Background threads that leave signals to the command's own handling."""

import signal
import threading
from collections.abc import Callable


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    """Start a daemon thread to which, and to whose threads, the kernel delivers no signal."""
    thread = threading.Thread(name=name, target=work, daemon=True)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return thread
