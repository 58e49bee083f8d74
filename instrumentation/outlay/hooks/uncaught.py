"""Prints an uncaught refusal as a sentence. Any other exception keeps its traceback."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType, TracebackType
    from typing import Any

    from outlay.hooks.patching import Patcher


def install(patcher: Patcher, _: ModuleType) -> None:
    patcher.wrap(sys, "excepthook", _report)


def install_threads(patcher: Patcher, threading: ModuleType) -> None:
    patcher.wrap(threading, "excepthook", _report_in_thread)


def _report(previous: Any, _: object, error: BaseException, trace: TracebackType | None) -> None:
    if (rest := _report_refusals(error)) is not None:
        previous(type(rest), rest, trace)


def _report_in_thread(previous: Any, failure: Any) -> None:
    if failure.exc_value is None or _report_refusals(failure.exc_value) is not None:
        previous(failure)


def _report_refusals(error: BaseException) -> BaseException | None:
    """Print each distinct refusal in `error`, and return what else it holds."""
    errors = sys.modules.get("outlay.errors")
    if errors is None or os.environ.get("OUTLAY_TRACEBACK"):
        return error
    refusals, rest = BaseExceptionGroup("", [error]).split(errors.OutlayError)
    if refusals:
        for sentence in dict.fromkeys(_sentences(refusals)):
            if not is_first_to_print(sentence, os.environ.get("OUTLAY_PRINTED", "")):
                sentence = f"{sentence.partition(':')[0]} was not caught. The reason is above."
            print(f"outlay: {sentence}", file=sys.stderr)
    return rest.exceptions[0] if rest else None


def is_first_to_print(sentence: str, folder: str) -> bool:
    """False if `outlay run`, or one of its processes, has printed this on the same stderr.

    They tell each other by making a file in the run's folder, which only one of them can do.
    """
    if not folder:
        return True
    from hashlib import sha256

    try:
        stream = os.fstat(sys.stderr.fileno())
        name = sha256(ascii((stream.st_dev, stream.st_ino, sentence)).encode()).hexdigest()
        os.close(os.open(f"{folder}/{name}", os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return False
    except (OSError, ValueError, AttributeError):  # the folder has gone, or stderr is not a file
        pass
    return True


def _sentences(error: BaseException) -> list[str]:
    if isinstance(error, BaseExceptionGroup):
        return [sentence for inner in error.exceptions for sentence in _sentences(inner)]
    return [f"{type(error).__name__}: {error}"]
