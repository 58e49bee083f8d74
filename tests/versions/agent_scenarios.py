"""What the programs beside this file do with their framework's agents, in another environment.

A program is run as `python PROGRAM WAY.SCENARIO ...`. Each argument is the id of a run. It is the
prompt too, so that the stand-in model knows what to ask for.

A way is an object with two methods. `agent(name, functions, researcher=None)` makes an agent, which
has `researcher` as its tool `research`. `ask(agent, prompt, thread=None)` returns its answer.
"""

import asyncio
import json
import sys

import outlay

MODEL = "house"

# One loop serves every scenario, because the frameworks share their HTTP clients between calls.
wait_for = asyncio.new_event_loop().run_until_complete

# What the tools have done in the present scenario.
done = []


def send_email(to: str) -> str:
    """Send an email."""
    done.append(to)
    return "sent"


def refund(order_id: str, idempotency_key: str) -> str:
    """Refund an order."""
    if idempotency_key in done:
        outlay.mark_duplicate()
        return "duplicate"
    done.append(idempotency_key)
    return "refunded"


@outlay.tool(effect="write")
def post(text: str) -> str:
    """Post a message. Only its decorator classifies it."""
    done.append(text)
    return "posted"


def search() -> str:
    """Search the web."""
    return "nothing"


def writes(way, prompt):
    return way.ask(way.agent("clerk", [send_email, post]), prompt)


def keys(way, prompt):
    return way.ask(way.agent("clerk", [refund]), prompt)


def endless(way, prompt):
    return way.ask(way.agent("loner", [search]), prompt)


def subagent(way, prompt):
    return way.ask(way.agent("boss", [], way.agent("researcher", [search])), prompt)


def thread(way, prompt):
    agent = way.agent("clerk", [search])
    for _ in range(3):
        way.ask(agent, prompt, f"chat-{prompt}")


MAX_WRITES = {
    "writes": 1,
    "keys": 3,
    "interrupt": 1,
    "output": 0,
    "unknown": 0,
    "functions": 0,
    "direct": 1,
    "mcp": 1,
}


def main(ways, *own_scenarios):
    """Prints, by run id, each scenario's answer or error, and how many times its tools acted."""
    scenarios = (writes, keys, endless, subagent, thread, *own_scenarios)
    by_name = {scenario.__name__: scenario for scenario in scenarios}
    outcomes = {}
    for run_id in sys.argv[1:]:
        way, name = run_id.split(".")
        done.clear()
        try:
            with outlay.run(run_id, max_writes=MAX_WRITES.get(name)):
                answer = by_name[name](ways[way], run_id)
        except outlay.BudgetExhausted as refusal:
            answer = f"refused by {refusal.limit}"
        except outlay.OutlayError as error:
            answer = f"{type(error).__name__}: {error}"
        outcomes[run_id] = {"answer": answer, "acted": len(done)}
    print(json.dumps(outcomes))
