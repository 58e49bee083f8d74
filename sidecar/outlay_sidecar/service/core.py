"""What every handler needs: the ledger, the policy in force, prices, plans and an observer."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from msgspec import Raw, Struct, json

from outlay.protocol import Rules
from outlay_sidecar.ledger.keys import Address, digest
from outlay_sidecar.ledger.operations import Ledger
from outlay_sidecar.ledger.plans import Plan
from outlay_sidecar.policy import Policy, PolicySource
from outlay_sidecar.pricing import Catalog
from outlay_sidecar.schema.messages import Approval, Context, Message, Refusal, Welcome
from outlay_sidecar.schema.views import RunView
from outlay_sidecar.service.planning import Planner

# Plans are cached by the bytes of their context, in up to about this much memory.
PLAN_CACHE_BYTES = 12 << 20
_BYTES_PER_TARGET = 1500

_decode_context = json.Decoder(Context).decode


@dataclass
class RefusalReport:
    outcome: str  # exhausted, cut, busy, unenforceable or shadow
    refusal: Refusal
    service: str
    model: str = ""
    tool: str | None = None
    traceparent: str | None = None
    count: int = 1  # how often its run has met this refusal


class Observer(Protocol):
    """Is told what the service does. Its methods run between decisions, so they must be quick."""

    def answered(self, message: Message, reply: Struct, seconds: float) -> None: ...

    def refused(self, report: RefusalReport) -> None: ...

    def approval_changed(self, approval: Approval) -> None: ...


class Service:
    """`read_tree` gives the record that `close` answers with.

    With `takes_flags`, this is the sidecar of one `outlay run`, whose flags can add to the policy.
    """

    def __init__(
        self,
        ledger: Ledger,
        source: PolicySource,
        observer: Observer,
        read_tree: Callable[[Address], Awaitable[RunView | None]],
        takes_flags: bool = False,
    ) -> None:
        self.ledger = ledger
        self.observer = observer
        self.read_tree = read_tree
        self.takes_flags = takes_flags
        self._source = source
        self._plans: dict[tuple[bytes, str | None, str | None], Plan] = {}
        self.catalog = self._new_catalog()
        self._apply_policy()

    @property
    def policy(self) -> Policy:
        """The policy in force. Telemetry reads the same one, from the same source."""
        return self._source.current

    def reload_policy(self) -> None:
        models = self.policy.models
        if self._source.reload():
            if self.policy.models != models:
                self.catalog = self._new_catalog()
            self._apply_policy()

    def _new_catalog(self) -> Catalog:
        return Catalog(self.policy.models, takes_flags=self.takes_flags)

    def _apply_policy(self) -> None:
        policy = self.policy
        rules = Rules(
            run_boundary=policy.run_boundary,
            tools=policy.tools,
            show_tool_budget=policy.show_tool_budget,
            approvals=policy.approvals is not None,
            thread_budgets=any(budget.scope == "thread" for budget in policy.budgets),
            trust_baggage=list(policy.trust_baggage),
            propagate_to=list(policy.propagate_to),
        )
        version = digest(rules)[:8]
        self.welcome = Welcome(rules=rules, rules_version=version, has_budgets=bool(policy.budgets))
        self.ledger.client.configure(policy)
        self.forget_plans()

    def planner(self, context: Raw) -> Planner:
        return Planner(self.policy, self.ledger, _decode_context(context))

    def plan(self, context: Raw, model: str | None = None, provider: str | None = None) -> Plan:
        cache_key = (bytes(context), model, provider)
        plan = self._plans.get(cache_key)
        if plan is None:
            call = {"model": model, "provider": provider}
            plan = self.planner(context).plan({k: v for k, v in call.items() if v is not None})
            if self._cached_bytes > PLAN_CACHE_BYTES:
                self.forget_plans()
            self._cached_bytes += 4 * len(context) + _BYTES_PER_TARGET * (len(plan.targets) + 1)
            self._plans[cache_key] = plan
        return plan

    def forget_plans(self) -> None:
        self._plans.clear()
        self._cached_bytes = 0
