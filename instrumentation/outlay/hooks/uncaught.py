"""Prints an uncaught refusal as a sentence. Any other exception keeps its traceback."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType, TracebackType
    from typing import Any

# The owner of an `excepthook`, the hook that it had, and ours.
_replaced: list[tuple[Any, Any, Any]] = []


def install() -> None:
    previous = sys.excepthook

    def report(_: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if (rest := _report_refusals(error)) is not None:
            previous(type(rest), rest, trace)

    _replace_hook(sys, report)


def install_for_threads(threading: ModuleType) -> None:
    previous = threading.excepthook

    def report(args: Any) -> None:
        if args.exc_value is None or _report_refusals(args.exc_value) is not None:
            previous(args)

    _replace_hook(threading, report)


def uninstall() -> None:
    while _replaced:
        owner, previous, ours = _replaced.pop()
        if owner.excepthook is ours:
            owner.excepthook = previous


def _replace_hook(owner: Any, hook: Any) -> None:
    _replaced.append((owner, owner.excepthook, hook))
    owner.excepthook = hook


def _report_refusals(error: BaseException) -> BaseException | None:
    """Print each distinct refusal in `error`, and return what else it holds."""
    errors = sys.modules.get("outlay.errors")
    if errors is None or os.environ.get("OUTLAY_TRACEBACK"):
        return error
    refusals, rest = BaseExceptionGroup("", [error]).split(errors.OutlayError)
    if refusals:
        for sentence in dict.fromkeys(_sentences(refusals)):
            print(f"outlay: {sentence}", file=sys.stderr)
    return rest.exceptions[0] if rest else None


def _sentences(error: BaseException) -> list[str]:
    if isinstance(error, BaseExceptionGroup):
        return [sentence for inner in error.exceptions for sentence in _sentences(inner)]
    return [f"{type(error).__name__}: {error}"]
