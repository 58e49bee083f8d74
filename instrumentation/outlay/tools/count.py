"""Reads the tool budget from the ledger."""

from outlay import scopes, session
from outlay.modes import ASYNC, BLOCKING, Mode, run_blocking
from outlay.protocol import ToolBudget
from outlay.tools import known, notices


async def read_budget(mode: Mode, scope: scopes.Scope) -> ToolBudget:
    budget: ToolBudget = (await session.current().ask(mode, {"op": "remaining"}, scope))["tools"]
    return budget


async def _block(mode: Mode) -> str:
    scope = await scopes.resolve(mode)
    budget = await read_budget(mode, scope)
    rules = await session.current().rules(mode)
    return notices.block(budget, rules, known.latest_offer(scope.run_id)) if budget else ""


def budget_block() -> str:
    """The text that shows the model its tool budget. It is empty if no tool cap applies."""
    return run_blocking(_block(BLOCKING))


async def abudget_block() -> str:
    return await _block(ASYNC)
