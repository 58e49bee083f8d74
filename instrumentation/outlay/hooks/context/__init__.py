"""Takes scopes along with the work: to threads, processes, commands and other services.

Programs with no SDK load these modules too, so they import the runtime only when they need it.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from outlay.protocol import Scope
    from outlay.runtime import Runtime


def runtime_if_loaded() -> Runtime | None:
    return getattr(sys.modules.get("outlay.runtime"), "runtime", None)


def may_be_in_scope() -> bool:
    """False until the program has loaded anything that can open a scope or start a trace."""
    return "outlay.runtime" in sys.modules or "opentelemetry.context" in sys.modules


def scopes_for_child() -> tuple[Scope, ...] | None:
    """The scopes of a process that starts now. None if the environment it inherits says it all."""
    if not may_be_in_scope():
        return None
    from outlay.modes import BLOCKING, run_blocking
    from outlay.runtime import runtime

    scopes = runtime.scopes
    if (path := scopes.snapshot()) is None:
        # A child closes a run that it finds only in OUTLAY_RUN_ID, but this one is the parent's.
        return (scopes.enclosing.scopes or None) if scopes.opened_run else None
    if rules := run_blocking(runtime.client.rules_if_reachable(BLOCKING)):
        path = scopes.locate(rules)
    return path.scopes or None
