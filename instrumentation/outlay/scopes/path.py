"""A place in the tree of scopes."""

from dataclasses import dataclass, field, replace

from outlay.client.messages import encode
from outlay.errors import ConfigError
from outlay.protocol import AGENT_KINDS, MAX_DEPTH, Scope
from outlay.scopes import baggage
from outlay.scopes.traces import TraceContext


@dataclass(eq=False, slots=True)
class ScopePath:
    """The scopes that some work is in, outermost first. It never changes."""

    scopes: tuple[Scope, ...]
    trace: TraceContext | None = None
    # The attributes from baggage that the policy trusts, or None if the baggage has not been read.
    trusted: dict[str, str] | None = None
    has_inner_run: bool = False  # whether there is a run other than the process's own
    run_id: str = field(init=False)  # of the innermost run; empty if there is none
    is_in_agent: bool = field(init=False)
    _encoded: bytes | None = field(init=False, default=None)
    _member: str | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        if len(self.scopes) > MAX_DEPTH:
            raise ConfigError(f"Scopes may be nested at most {MAX_DEPTH} deep.")
        runs = [scope for scope in self.scopes if scope["kind"] == "run"]
        self.run_id = runs[-1]["id"] if runs else ""
        self.has_inner_run |= any(not run.get("process") for run in runs)
        self.is_in_agent = any(scope["kind"] in AGENT_KINDS for scope in self.scopes)

    @property
    def depth(self) -> int:
        return len(self.scopes)

    def index(self, scope: Scope) -> int | None:
        for index, known in enumerate(self.scopes):
            if known["id"] == scope["id"] and known["kind"] == scope["kind"]:
                return index
        return None

    def child(self, scope: Scope) -> "ScopePath":
        return self.insert(self.depth, scope)

    def insert(self, index: int, scope: Scope) -> "ScopePath":
        """A run or thread that is on the path already stays where it is, with the lower limits."""
        if missing := self.trusted_but_unset(index):
            scope = scope | {"attributes": missing | scope.get("attributes", {})}
        scopes = list(self.scopes)
        if scope["kind"] not in AGENT_KINDS and (known := self.index(scope)) is not None:
            scopes[known] = _merged(scopes[known], scope)
        else:
            scopes.insert(index, scope)
        return replace(self, scopes=tuple(scopes))

    def trusted_but_unset(self, depth: int) -> dict[str, str]:
        """The trusted attributes that none of the outermost `depth` scopes sets."""
        missing = dict(self.trusted or ())
        for scope in self.scopes[:depth] if missing else ():
            for name in scope.get("attributes", ()):
                missing.pop(name, None)
        return missing

    def encode(self, resource: dict[str, str]) -> bytes:
        """The `context` of a message."""
        if self._encoded is None:
            self._encoded = encode({"resource": resource, "scopes": self.scopes})
        return self._encoded

    def baggage_member(self, resource: dict[str, str]) -> str:
        """It has this service's attributes, so that the budgets they match bind the callee too."""
        if self._member is None:
            first, *rest = self.scopes
            attributes = resource | first.get("attributes", {})
            self._member = baggage.member_for([first | {"attributes": attributes}, *rest])
        return self._member


def _merged(known: Scope, again: Scope) -> Scope:
    limits = dict(known.get("limits", {}))
    for name, limit in again.get("limits", {}).items():
        limits[name] = min(limit, limits.get(name, limit))
    attributes = again.get("attributes", {}) | known.get("attributes", {})
    return known | {"limits": limits, "attributes": attributes}
