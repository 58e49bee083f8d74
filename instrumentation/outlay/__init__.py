"""Hard budgets for AI agents.

Every guarded process loads this file, so it imports nothing until a name is used.
PYTEST_DONT_REWRITE
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from outlay.api import Outcome as Outcome
    from outlay.api import abudget_block as abudget_block
    from outlay.api import aremaining as aremaining
    from outlay.api import arequest_budget as arequest_budget
    from outlay.api import aturn as aturn
    from outlay.api import budget_block as budget_block
    from outlay.api import dispatcher as dispatcher
    from outlay.api import mark_duplicate as mark_duplicate
    from outlay.api import operation_key as operation_key
    from outlay.api import remaining as remaining
    from outlay.api import request_budget as request_budget
    from outlay.api import run as run
    from outlay.api import subagent as subagent
    from outlay.api import thread as thread
    from outlay.api import tool as tool
    from outlay.api import turn as turn
    from outlay.errors import BudgetBusy as BudgetBusy
    from outlay.errors import BudgetExhausted as BudgetExhausted
    from outlay.errors import BudgetUnenforceable as BudgetUnenforceable
    from outlay.errors import ConfigError as ConfigError
    from outlay.errors import OutlayError as OutlayError
    from outlay.errors import SidecarUnavailable as SidecarUnavailable
    from outlay.instrumentor import OutlayInstrumentor as OutlayInstrumentor
    from outlay.tools.approval import REQUEST_BUDGET_TOOL as REQUEST_BUDGET_TOOL
    from outlay.tools.notices import is_refusal as is_refusal

_PUBLIC = {
    "api": "Outcome abudget_block aremaining arequest_budget aturn budget_block dispatcher "
    "mark_duplicate operation_key remaining request_budget run subagent thread tool turn",
    "errors": "BudgetBusy BudgetExhausted BudgetUnenforceable ConfigError OutlayError "
    "SidecarUnavailable",
    "instrumentor": "OutlayInstrumentor",
    "tools.approval": "REQUEST_BUDGET_TOOL",
    "tools.notices": "is_refusal",
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names.split()}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'outlay' has no attribute {name!r}")
    from importlib import import_module

    globals()[name] = value = getattr(import_module(f"outlay.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
