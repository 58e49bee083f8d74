"""Works out which accounts and rules apply to a caller."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property

from outlay.protocol import Feature
from outlay_sidecar.ledger import keys
from outlay_sidecar.ledger.keys import OWN_FIELD, Shard
from outlay_sidecar.ledger.plans import Plan, Target
from outlay_sidecar.ledger.records import About, Rule, by_measure
from outlay_sidecar.ledger.windows import window_around, window_name
from outlay_sidecar.policy.model import Budget, Policy
from outlay_sidecar.schema.messages import Context, Scope
from outlay_sidecar.service.problems import Rejected

Attributes = dict[str, str]
_UNNAMED = {"service.name": "unknown_service"}
CALL_ATTRIBUTES = frozenset({"model", "provider"})


def shard_for(policy: Policy, attributes: Attributes) -> Shard:
    if policy.shard_by is None:
        return keys.shard(0)
    return keys.shard_of(attributes.get(policy.shard_by, ""))


def matches(budget: Budget, attributes: Attributes) -> bool:
    return all(
        name in attributes and any(fnmatchcase(attributes[name], glob) for glob in globs)
        for name, globs in budget.match.items()
    )


def rule_of(budget: Budget) -> Rule:
    return Rule(name=budget.name, limits=by_measure(budget.limits), shadow=budget.shadow)


def add_standing(plan: Plan, budget: Budget, by: Attributes, now_ms: int) -> None:
    about = About(kind="standing", name=budget.name, attributes=by, rules=[rule_of(budget)])
    period = "ever"
    if budget.window:
        about.window = budget.window
        about.starts_ms, about.resets_ms = window_around(now_ms, budget.window, budget.timezone)
        period = window_name(about.starts_ms, budget.window, budget.timezone)
    counter = keys.digest(budget.name, sorted(by.items()), budget.window)
    key = plan.shard.standing_account(counter, period)
    plan.add(about, Target(key=key, field=OWN_FIELD, kind="standing"))


class _Sight:
    """What `match` and `by` see from one scope.

    Where an inner scope sets an attribute anew, every value counts. Otherwise code could leave a
    budget by changing its tenant, or a subagent's attribute could hide behind its parent's. So
    there is a layer of attributes for the outermost values, and one for each scope that differs.
    """

    def __init__(self, layers: list[Attributes], names: Attributes) -> None:
        self.first, self._layers, self._names = layers[0], layers, names

    def within(self, scope: Scope) -> "_Sight":
        names = {**self._names, "name": scope.name or scope.id}
        if scope.kind in ("agent", "subagent"):
            names["agent"] = names["name"]
        layers = [scope.attributes | layer for layer in self._layers]
        if (innermost := layers[-1] | scope.attributes) != layers[-1]:
            layers.append(innermost)
        return _Sight(layers, names)

    @cached_property
    def _views(self) -> list[Attributes]:
        named = [_UNNAMED | self._names | layer for layer in self._layers]
        # An attribute may be called `name` or `agent` too.
        return [named[0] | self._names, *named]

    def counters(self, budget: Budget, call: Attributes) -> Iterator[tuple[Attributes, Attributes]]:
        """The `by` values of each of the budget's counters that applies, and the view it fits."""
        if "model" in budget.by and "model" not in call:
            return
        seen = []
        for view in (view | call for view in self._views):
            by = {name: view.get(name, "") for name in budget.by}
            if by not in seen and matches(budget, view):
                seen.append(by)
                yield by, view

    def could_match(self, budget: Budget, unknown: Iterable[str]) -> bool:
        """Whether the budget matches, if the `unknown` attributes may have any value."""
        known = replace(budget, match={k: v for k, v in budget.match.items() if k not in unknown})
        return any(matches(known, view) for view in self._views)

    def could_match_inside(self, budget: Budget) -> bool:
        """The same for a scope yet to begin, which has a new name and may add attributes."""
        unset = budget.match.keys() - self._views[-1].keys()
        return self.could_match(budget, {*CALL_ATTRIBUTES, "name", "agent", *unset})


class Planner:
    """Builds one plan. `call` holds the model and provider of a model request."""

    def __init__(self, policy: Policy, context: Context, call: Attributes) -> None:
        self._policy = policy
        self._call = call
        self._scopes = scopes = context.scopes
        if scopes[0].kind in ("agent", "subagent"):
            raise Rejected("invalid", "The outermost scope must be a run or a thread.")
        self._sights = []
        sight = _Sight([context.resource], {})
        for scope in scopes:
            sight = sight.within(scope)
            self._sights.append(sight)
        self.shard = shard_for(policy, sight.first)
        service = (_UNNAMED | sight.first)["service.name"]
        self._plan = Plan(self.shard, [], [], scopes, service, **call)

    def plan(self, now_ms: int) -> Plan:
        parent = None
        for depth in range(1, len(self._scopes) + 1):
            parent = self._add_scope(depth, parent) or parent
        for budget in self._policy.budgets:
            if budget.scope == "standing":
                for by, view in self._sights[-1].counters(budget, self._call):
                    if shard_for(self._policy, view) is self.shard:
                        add_standing(self._plan, budget, by, now_ms)
                    elif not budget.shadow:
                        self._reject_spanning(f"Budget {budget.name!r}")
        return self._plan

    def needs(self, capped: Iterable[str]) -> list[Feature]:
        """`capped` has the measures that the ledger found limits on, stored ones included."""
        policy = self._policy
        enforced = [budget for budget in policy.budgets if not budget.shadow]
        here = {*capped, *(m for b in enforced if self._binds(b) for m in by_measure(b.limits))}
        inside = [
            budget
            for budget in enforced
            if (budget.scope == "standing" or self._is_for_agents(budget))
            and self._sights[-1].could_match_inside(budget)
        ]
        anywhere = here.union(*(by_measure(budget.limits) for budget in inside))
        is_shared = policy.propagate_to or policy.trust_baggage or policy.run_boundary == "trace"
        is_enforced = anywhere or any(map(self._sights[-1].could_match_inside, enforced))
        needed: dict[Feature, object] = {
            "model_calls": here - {"turns"},
            "tool_caps": anywhere & {"writes", "destructive"},
            "agent_scopes": any(map(self._is_for_agents, inside)),
            "baggage": is_shared and is_enforced,
        }
        return [feature for feature, is_needed in needed.items() if is_needed]

    def _binds(self, budget: Budget) -> bool:
        """Whether the budget covers a call from here, to some model of some provider."""
        if budget.scope == "standing":
            return self._sights[-1].could_match(budget, CALL_ATTRIBUTES)
        return any(
            scope.kind == budget.scope and sight.could_match(budget, CALL_ATTRIBUTES)
            for scope, sight in zip(self._scopes, self._sights, strict=True)
        )

    def _is_for_agents(self, budget: Budget) -> bool:
        """Whether the budget depends on the scopes that a framework's hooks open."""
        attributes = {*budget.match, *budget.by}
        if budget.scope == "standing":
            return bool(attributes & {"agent", "name"})
        return budget.scope != "run" or "agent" in (self._policy.run_boundary, *attributes)

    def _add_scope(self, depth: int, parent: int | None) -> int | None:
        """Returns the number of the scope's own target, if it has one of its own in this shard."""
        plan, scope, sight = self._plan, self._scopes[depth - 1], self._sights[depth - 1]
        wraps = scope.process and any(inner.kind == "run" for inner in self._scopes[depth:])
        rules, apart = self._budgets_of(scope, sight, wraps)
        above = plan.targets[parent - 1] if parent else None

        if scope.kind in ("run", "thread"):
            key, field = plan.shard.scope(scope.kind, scope.id), OWN_FIELD
        elif above:
            key, field = above.key, keys.digest(above.field, scope.id)
        if shard_for(self._policy, sight.first) is not self.shard or not (
            above or scope.kind in ("run", "thread")
        ):
            shadows = [rule.shadow for rule in rules] + [budget.shadow for budget, _ in apart]
            if scope.limits or not all(shadows):
                self._reject_spanning(f"The {scope.kind} {scope.id!r}")
            return None
        if any(target.key == key and target.field == field for target in plan.targets):
            raise Rejected("invalid", f"The {scope.kind} {scope.id!r} is inside itself.")

        own = Target(key=key, field=field, kind=scope.kind, depth=depth, parent=parent)
        own.limits, own.wraps = by_measure(scope.limits), wraps
        own.clock, own.turns = self._is_own(depth), self._takes_turns(depth)
        about = About(kind=scope.kind, id=scope.id, name=scope.name, rules=rules)
        about.service, about.attributes = plan.service, scope.attributes
        about.parent = above.field if above and above.key == key else None
        plan.add(about, own)
        number = len(plan.targets)

        for budget, by in apart:
            target = Target(key=key, field=keys.digest(field, budget.name, by), kind=scope.kind)
            target.depth, target.clock, target.turns = depth, own.clock, own.turns
            about = About(kind="apart", parent=field, attributes=by, rules=[rule_of(budget)])
            plan.add(about, target)
        return number

    def _budgets_of(
        self, scope: Scope, sight: _Sight, wraps: bool
    ) -> tuple[list[Rule], list[tuple[Budget, Attributes]]]:
        """Rules on the scope's own account, and budgets that count only some of its calls."""
        # A server's many runs each get the run budget; its process gets it for the other calls.
        serves = scope.process and self._policy.run_boundary != "process"
        rules, apart = [], []
        for budget in self._policy.budgets:
            if budget.scope != scope.kind or (serves and wraps):
                continue
            for by, _ in sight.counters(budget, self._call):
                if serves or by or CALL_ATTRIBUTES & budget.match.keys():
                    apart.append((budget, by))
                else:
                    rules.append(rule_of(budget))
        return rules, apart

    def _is_own(self, depth: int) -> bool:
        """Whether no subagent stands between this scope and the caller."""
        return not any(s.kind == "subagent" and not s.handoff for s in self._scopes[depth:])

    def _takes_turns(self, depth: int) -> bool:
        kind = self._scopes[depth - 1].kind
        return self._is_own(depth) and all(inner.kind != kind for inner in self._scopes[depth:])

    def _reject_spanning(self, what: str) -> None:
        raise Rejected(
            "invalid",
            f"{what} has limits that would span shards. Set {self._policy.shard_by!r} once, on "
            "the outermost scope that has limits or in OTEL_RESOURCE_ATTRIBUTES.",
        )
