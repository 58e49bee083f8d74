"""Decides what baggage a request to another service carries."""

from fnmatch import fnmatchcase
from functools import lru_cache

from outlay import scopes, session, settings
from outlay.formats import routes
from outlay.hooks.context import departures
from outlay.hooks.http.sending import sending_to_provider
from outlay.modes import Mode
from outlay.scopes import baggage


async def baggage_for(
    mode: Mode, method: str, host: str, port: int | None, target: str, headers: list[str]
) -> str | None:
    """What to send in place of the request's `baggage` headers. None leaves them as they are."""
    is_wanted = not sending_to_provider() and await _is_listed(mode, host, port)
    if is_wanted and not routes.recognise(method, host, target.partition("?")[0]):
        return baggage.with_member(headers, _member_for(await _located(mode)))
    # OpenTelemetry passes on whatever a caller sent, to any host.
    if any(baggage.MEMBER in header for header in headers):
        return baggage.with_member(headers, None)
    return None


async def _is_listed(mode: Mode, host: str, port: int | None) -> bool:
    # `outlay show` and its like speak to the sidecar over HTTP, and are no agents.
    if settings.variable("OUTLAY_URL").rstrip("/").endswith(f"//{host}:{port}"):
        return False
    rules = await departures.rules_if_reachable(mode)
    names = (host.lower(), f"{host.lower()}:{port}")
    globs = rules["propagate_to"] if rules else ()
    return any(fnmatchcase(name, glob.lower()) for glob in globs for name in names)


async def _located(mode: Mode) -> scopes.Scope:
    return scopes.locate(await session.current().rules(mode))


@lru_cache(maxsize=256)
def _member_for(scope: scopes.Scope) -> str:
    """With this service's attributes, so that the budgets that match them bind the callee too."""
    first, *rest = scope.path
    attributes = session.current().resource | first.get("attributes", {})
    return baggage.member_for([first | {"attributes": attributes}, *rest])
