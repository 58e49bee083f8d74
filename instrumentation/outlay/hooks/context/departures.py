"""The scopes that work takes with it when it leaves the process."""

from outlay import scopes, session, settings
from outlay.modes import BLOCKING, Mode, run_blocking
from outlay.protocol import Rules, ScopeSpec


async def rules_if_reachable(mode: Mode) -> Rules | None:
    if not settings.variable("OUTLAY_URL"):
        return None
    try:
        sidecar = session.current()
    except RuntimeError:  # a wrong setting, which a model call reports; or Python is shutting down
        return None
    return await sidecar.rules_if_reachable(mode)


def path_for_child() -> tuple[ScopeSpec, ...] | None:
    """None if the environment, which a child inherits, says it all."""
    scope, process = scopes.snapshot(), scopes.process()
    if scope is None:
        # Named in OUTLAY_SCOPE, a run that this process will close is not closed by the child.
        return (process.enclosing.path or None) if process.is_open else None
    if rules := run_blocking(rules_if_reachable(BLOCKING)):
        scope = scopes.locate(rules)
    return scope.path or None
