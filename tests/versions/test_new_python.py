"""From Python 3.14, an annotation is evaluated only when it is read, so it need not be valid."""

import pytest

from tests.rig.programs import outlay_run, require

TOOL = """
import inspect, outlay

def which(order: OnlyForTypeCheckers):
    return order

@outlay.tool(effect="write", key=which)
def refund(order: OnlyForTypeCheckers, cents: int) -> dict[str, OnlyForTypeCheckers]:
    return {"refunded": cents}

print(refund("a", 1)["refunded"], refund("b", 1)["error"])
print(inspect.signature(refund).parameters["cents"].annotation is int)
"""
# As in LangChain's `Chain`, a method hides the built-in `dict` from the annotations in its class.
HOOK = """
from outlay.hooks.patching import Patcher

class Chain:
    def invoke(self, inputs: dict[str, int]):
        return 1

    def dict(self): ...

Patcher().wrap(Chain, "invoke", lambda original, *args: original(*args) + 1, expects=("inputs",))
print(Chain().invoke({}))
"""


@pytest.mark.parametrize(
    ("program", "printed"),
    [(TOOL, ["1", "BudgetExhausted", "True"]), (HOOK, ["2"])],
    ids=["a tool", "a hook"],
)
def test_a_function_whose_annotations_cannot_be_evaluated_is_guarded(sidecar, program, printed):
    done = outlay_run(["--max-writes", "1"], [require("python3.15"), "-c", program], sidecar().env)

    assert done.stdout.split() == printed, done.stderr
