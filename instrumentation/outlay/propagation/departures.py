"""The scopes that work takes with it when it leaves the process."""

from contextlib import suppress

from outlay import scopes, session, settings
from outlay.errors import OutlayError
from outlay.protocol import Message, Rules, ScopeSpec
from outlay.waiting import BLOCKING, Mode, run_blocking

_unanswered: session.Session | None = None


async def rules_if_reachable(mode: Mode) -> Rules | None:
    """Work that spends nothing goes on without the sidecar, and waits for it only once."""
    global _unanswered
    if not settings.variable("OUTLAY_URL"):
        return None
    try:
        sidecar = session.current()
    except RuntimeError:  # a wrong setting, which a model call reports; or Python is shutting down
        return None
    if sidecar.known_rules is None and sidecar is not _unanswered:
        with suppress(OutlayError):
            await sidecar.rules(mode)
        if sidecar.known_rules is None:
            _unanswered = sidecar
            sidecar.tell({"op": "hello"}, then=lambda welcome: _learn_rules(sidecar, welcome))
    return sidecar.known_rules


def _learn_rules(sidecar: session.Session, welcome: Message) -> None:
    sidecar.known_rules = sidecar.known_rules or welcome.get("rules")


def path_for_child() -> tuple[ScopeSpec, ...] | None:
    """None if the environment, which a child inherits, says it all."""
    scope, process = scopes.snapshot(), scopes.process()
    if scope is None:
        # Named in OUTLAY_SCOPE, a run that this process will close is not closed by the child.
        return (process.enclosing.path or None) if process.is_open else None
    if rules := run_blocking(rules_if_reachable(BLOCKING)):
        scope = scopes.locate(rules)
    return scope.path or None
