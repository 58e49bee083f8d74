"""Works out which scopes and budgets apply to a caller."""

from collections.abc import Container, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from outlay.protocol import AGENT_KINDS, TOOL_LIMITS, Feature
from outlay_sidecar.ledger.operations import Ledger
from outlay_sidecar.ledger.plans import Counter, Plan
from outlay_sidecar.policy.model import CALL_ATTRIBUTES, Budget, Policy
from outlay_sidecar.schema.messages import Context, Rejected, Scope

Attributes = dict[str, str]

_DEFAULTS = {"service.name": "unknown_service"}


def _matches(budget: Budget, attributes: Attributes, unknown: Container[str] = ()) -> bool:
    """An `unknown` attribute may have any value, so it is taken to match."""
    return all(
        name in attributes and any(fnmatchcase(attributes[name], glob) for glob in globs)
        for name, globs in budget.match.items()
        if name not in unknown
    )


class _ScopeAttributes:
    """The attributes that a budget's `match` and `by` are compared with in one scope.

    If an inner scope gives an attribute a new value, both values count. Otherwise code could leave
    a budget by changing its tenant, or a subagent's attribute could hide behind its parent's. So
    there is a layer with the outermost values, and another for each scope that changes any.
    """

    def __init__(self, layers: list[Attributes], names: Attributes) -> None:
        self.outermost = layers[0]
        self._layers = layers
        self._names = names  # `name` and `agent`, which come from the scopes themselves

    def within(self, scope: Scope) -> "_ScopeAttributes":
        names = {**self._names, "name": scope.name or scope.id}
        if scope.kind in AGENT_KINDS:
            names["agent"] = names["name"]
        layers = [scope.attributes | layer for layer in self._layers]
        if (innermost := layers[-1] | scope.attributes) != layers[-1]:
            layers.append(innermost)
        return _ScopeAttributes(layers, names)

    @cached_property
    def _candidates(self) -> list[Attributes]:
        """A budget applies if it matches any one of these."""
        complete = [_DEFAULTS | self._names | layer for layer in self._layers]
        # An attribute may itself be called `name` or `agent`, and must not hide the scope's own.
        return [complete[0] | self._names, *complete]

    def counters(self, budget: Budget, call: Attributes) -> Iterator[tuple[Attributes, Attributes]]:
        """The `by` values of each of the budget's counters that applies, and what matched it."""
        if "model" in budget.by and "model" not in call:
            return
        seen = []
        for attributes in (candidate | call for candidate in self._candidates):
            by = {name: attributes.get(name, "") for name in budget.by}
            if by not in seen and _matches(budget, attributes):
                seen.append(by)
                yield by, attributes

    def could_match(self, budget: Budget, unknown: Container[str] = CALL_ATTRIBUTES) -> bool:
        """Whether the budget matches here, for some model of some provider."""
        return any(_matches(budget, candidate, unknown) for candidate in self._candidates)

    def could_match_inside(self, budget: Budget) -> bool:
        """The same for a scope yet to begin, which will have a new name and may add attributes."""
        unset = budget.match.keys() - self._candidates[-1].keys()
        return self.could_match(budget, {*CALL_ATTRIBUTES, "name", "agent", *unset})


class Planner:
    """The policy as it applies to one context."""

    def __init__(self, policy: Policy, ledger: Ledger, context: Context) -> None:
        if context.scopes[0].kind in AGENT_KINDS:
            raise Rejected("invalid", "The outermost scope must be a run or a thread.")
        self._policy, self._ledger, self._scopes = policy, ledger, context.scopes
        self._attributes = []  # one for each scope
        attributes = _ScopeAttributes([context.resource], {})
        for scope in context.scopes:
            attributes = attributes.within(scope)
            self._attributes.append(attributes)
        self._innermost = attributes

    def plan(self, call: Attributes) -> Plan:
        """`call` has the model and the provider, if this is for a model call."""
        outermost = self._innermost.outermost
        shard, service = self._ledger.shard_for(outermost), (_DEFAULTS | outermost)["service.name"]
        plan = Plan(shard, self._scopes, service, call.get("model", ""), call.get("provider", ""))
        for depth in range(1, len(self._scopes) + 1):
            self._add_scope(plan, depth, call)
        for budget in self._policy.budgets:
            if budget.scope == "standing":
                for by, attributes in self._innermost.counters(budget, call):
                    if self._ledger.shard_for(attributes) is shard:
                        depth = self._covers_from(budget, by, call) if plan.launches else 1
                        plan.add_standing((budget, by), self._ledger.now_ms(shard), depth)
                    elif not budget.shadow:
                        raise self._spans_shards(f"Budget {budget.name!r}")
        return plan

    def _covers_from(self, budget: Budget, by: Attributes, call: Attributes) -> int:
        """The depth of the outermost scope in which the call would count against this counter."""
        return next(
            depth
            for depth, attributes in enumerate(self._attributes, 1)
            if any(by == found for found, _ in attributes.counters(budget, call))
        )

    def _add_scope(self, plan: Plan, depth: int, call: Attributes) -> None:
        scope, attributes = self._scopes[depth - 1], self._attributes[depth - 1]
        inner = self._scopes[depth:]
        wraps = scope.process and any(each.kind == "run" for each in inner)
        budgets, separate = self._budgets_of(scope, attributes, call, wraps)

        # An agent is stored with the run or thread around it, so it needs one in this shard.
        has_own_hash = scope.kind in ("run", "thread")
        is_in_shard = self._ledger.shard_for(attributes.outermost) is plan.shard
        if not (is_in_shard and (has_own_hash or plan.targets)):
            every_budget = budgets + [budget for budget, _ in separate]
            if scope.limits or not all(budget.shadow for budget in every_budget):
                raise self._spans_shards(f"The {scope.kind} {scope.id!r}")
            return
        if has_own_hash and any(a.kind == scope.kind and a.id == scope.id for a in plan.abouts):
            raise Rejected("invalid", f"The {scope.kind} {scope.id!r} is inside itself.")

        # A subagent has its own clock and turns, unless the work was handed off to it. A turn
        # counts only in the innermost scope of each kind.
        clock = not any(each.kind == "subagent" and not each.handoff for each in inner)
        turns = clock and all(each.kind != scope.kind for each in inner)
        plan.add_scope(depth, budgets, separate, turns=turns, clock=clock, wraps=wraps)

    def _budgets_of(
        self, scope: Scope, attributes: _ScopeAttributes, call: Attributes, wraps: bool
    ) -> tuple[list[Budget], list[Counter]]:
        """The budgets that count all of the scope's calls, and those that count only some."""
        # In a server, each of the many runs gets the run budgets. The run of the process gets
        # them only for the calls that it makes outside those runs.
        is_server = scope.process and self._policy.run_boundary != "process"
        budgets, separate = [], []
        for budget in self._policy.budgets:
            if budget.scope != scope.kind or (is_server and wraps):
                continue
            for by, _ in attributes.counters(budget, call):
                if is_server or by or budget.match.keys() & CALL_ATTRIBUTES:
                    separate.append((budget, by))
                else:
                    budgets.append(budget)
        return budgets, separate

    def _spans_shards(self, what: str) -> Rejected:
        return Rejected(
            "invalid",
            f"{what} has limits that would span shards. Set {self._policy.shard_by!r} once, on "
            "the outermost scope that has limits or in OTEL_RESOURCE_ATTRIBUTES.",
        )

    def needs(self, found_limits: Iterable[str]) -> list[Feature]:
        """The guard's features without which an enforced limit could be skipped.

        `found_limits` names the limits that the ledger found here, which include stored ones.
        """
        policy = self._policy
        enforced = [budget for budget in policy.budgets if not budget.shadow]
        possible = [budget for budget in enforced if self._innermost.could_match_inside(budget)]
        inside = [b for b in possible if b.scope == "standing" or self._needs_agent_scopes(b)]
        here = set(found_limits).union(*(b.limits for b in enforced if self._binds(b)))
        anywhere = here.union(*(budget.limits for budget in inside))
        uses_baggage = policy.propagate_to or policy.trust_baggage or policy.run_boundary == "trace"
        needed: dict[Feature, object] = {
            "model_calls": here - {"max_turns"},
            "tool_caps": anywhere.intersection(TOOL_LIMITS),
            "agent_scopes": any(map(self._needs_agent_scopes, inside)),
            "baggage": uses_baggage and (here or possible),
        }
        return [feature for feature, is_needed in needed.items() if is_needed]

    def _binds(self, budget: Budget) -> bool:
        if budget.scope == "standing":
            return self._innermost.could_match(budget)
        pairs = zip(self._scopes, self._attributes, strict=True)
        return any(scope.kind == budget.scope and each.could_match(budget) for scope, each in pairs)

    def _needs_agent_scopes(self, budget: Budget) -> bool:
        """Whether the budget depends on the scopes that a framework's hooks open."""
        names = {*budget.match, *budget.by}
        if budget.scope == "standing":
            return "agent" in names or "name" in names
        return budget.scope != "run" or "agent" in names or self._policy.run_boundary == "agent"
