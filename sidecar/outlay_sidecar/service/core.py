"""The parts that every kind of message needs, under the policy now in force."""

from collections.abc import Iterable

from msgspec import Raw, json

from outlay.protocol import MAX_WIDTH, Rules
from outlay_sidecar.ledger import keys
from outlay_sidecar.ledger.batches import Operation
from outlay_sidecar.ledger.client import Store
from outlay_sidecar.ledger.plans import Plan
from outlay_sidecar.ledger.records import Answer
from outlay_sidecar.policy.model import Policy
from outlay_sidecar.pricing import Catalog
from outlay_sidecar.schema.messages import Context
from outlay_sidecar.service.planning import Planner
from outlay_sidecar.service.problems import Rejected
from outlay_sidecar.service.tickets import Tickets
from outlay_sidecar.telemetry import Telemetry

# Plans are cached by the bytes of their context, up to about this much memory.
PLAN_CACHE_BYTES = 12 << 20
_BYTES_PER_TARGET = 1500

_decode_context = json.Decoder(Context).decode


class StalePlan(Exception):
    """By the store's clock, a window has turned since the plan was made."""


class Engine:
    def __init__(self, store: Store, policy: Policy, telemetry: Telemetry) -> None:
        self.store = store
        self.telemetry = telemetry
        self.tickets = Tickets(store)
        self._plans: dict[tuple[bytes, str | None, str | None], Plan] = {}
        self.policy, self.catalog = policy, Catalog(policy.models)
        self.adopt(policy)

    def adopt(self, policy: Policy) -> None:
        if policy.models != self.policy.models:
            self.catalog = Catalog(policy.models)
        self.policy = policy
        self.rules = Rules(
            run_boundary=policy.run_boundary,
            tools=policy.tools,
            show_tool_budget=policy.show_tool_budget,
            approvals=policy.approvals is not None,
            thread_budgets=any(budget.scope == "thread" for budget in policy.budgets),
            trust_baggage=list(policy.trust_baggage),
            propagate_to=list(policy.propagate_to),
        )
        self.rules_version = keys.digest(self.rules)[:8]
        self.store.configure(policy)
        self._forget_plans()

    def plan(self, context: Raw, model: str | None = None, provider: str | None = None) -> Plan:
        cache_key = (bytes(context), model, provider)
        plan = self._plans.get(cache_key)
        if plan is None:
            call = {"model": model, "provider": provider}
            known = {name: value for name, value in call.items() if value is not None}
            planner = Planner(self.policy, _decode_context(context), known)
            plan = planner.plan(self.store.now_ms(planner.shard))
            if self._cached_bytes > PLAN_CACHE_BYTES:
                self._forget_plans()
            self._cached_bytes += 4 * len(context) + _BYTES_PER_TARGET * (len(plan.targets) + 1)
            self._plans[cache_key] = plan
        return plan

    async def apply(
        self, plan: Plan, operation: Operation, more_keys: Iterable[str] = ()
    ) -> Answer:
        """Run an operation that enters the plan's accounts."""
        answer = await self.store.run(plan.shard, operation, plan.keys.union(more_keys))
        if answer.verdict == "stale":
            self._forget_plans()
            raise StalePlan
        if answer.verdict == "too_wide":
            raise Rejected(
                "invalid",
                f"A scope may have at most {MAX_WIDTH:,} agents directly under it. Reuse their "
                "names, or start another run.",
            )
        # A repeated refusal may name a budget that has since left the policy.
        is_outdated = answer.obstacle and answer.obstacle.target > len(plan.targets)
        if answer.verdict == "finished" or is_outdated:
            raise Rejected("conflict", "That id belongs to a call that has ended. Use a new one.")
        return answer

    def _forget_plans(self) -> None:
        self._plans.clear()
        self._cached_bytes = 0
