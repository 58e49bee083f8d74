"""The processor time of single steps: bounding a request, pricing it, and reading a policy."""

import itertools
import json
import time
import timeit
from collections.abc import Callable

from benchmarks.report import row, table
from benchmarks.rig import Rig
from outlay.formats import routes
from outlay.formats.base import Request
from outlay.formats.memory import Memory
from outlay_sidecar.policy import parse_policy
from outlay_sidecar.pricing import Catalog
from outlay_sidecar.schema.billing import Demand, Usage


def _microseconds(work: Callable[[], object], number: int, repeat: int = 7) -> float:
    seconds = min(timeit.repeat(work, number=number, repeat=repeat, timer=time.process_time))
    return seconds / number * 1e6


def steps(_: Rig) -> None:
    _bounding()
    _pricing()


def _bounded(texts: list[str], memory: Memory) -> Callable[[], Request]:
    # Parsed anew, so that no string is the same object as one that is remembered.
    messages = json.loads(json.dumps([{"role": "user", "content": text} for text in texts]))
    body = {"model": "gpt-4o", "messages": messages}

    def bound() -> Request:
        request = Request("openai", "POST", "api.openai.com", "/v1/chat/completions", body, memory)
        routes.find(request).demand(request)
        return request

    return bound


def _bounding() -> None:
    turns = [f"{number} " + "word " * 45 for number in range(40_000)]
    table("Microseconds of processor time to bound a chat request", "Request", "Time")
    for name, texts, billed in (
        ("One short message", ["Hi"], []),
        ("One message of 100 KB", ["word " * 20_000], []),
        ("One message of 100 KB, in Chinese", ["预" * 33_333], []),
        ("100 KB in 400 messages, two of them new", turns[:400], turns[:398]),
        ("100 KB in 400 messages, all new", turns[:400], []),
        ("10 MB in 40,000 messages, two of them new", turns, turns[:-2]),
        ("10 MB in 40,000 messages, all new", turns, []),
    ):
        memory = Memory()
        if billed:
            _bounded(billed, memory)().prompt.remember(1_000)
        row(name, _microseconds(_bounded(texts, memory), 3 if len(texts) > 1_000 else 200))


def _pricing() -> None:
    catalog = Catalog({})
    table("Microseconds of processor time for pricing", "Step", "Time")
    row("Loading the prices", _microseconds(catalog.warm, number=1, repeat=1))
    demand = Demand("openai", "gpt-4o", 9000, host="api.openai.com")
    usage = Usage(2000, 300, model="gpt-4o-2024-08-06", options={"service_tier": "default"})
    quote = catalog.quote(demand)
    new = (Demand("openai", "gpt-5.6", 1, host=f"host-{n}") for n in itertools.count())
    first_call = _microseconds(lambda: catalog.quote(next(new)), 20)
    row("First call to a model in each half hour", first_call)
    row("A hold", _microseconds(lambda: catalog.quote(demand).worst(), 10_000))
    row("A bill", _microseconds(lambda: quote.bill(usage), 10_000))
    policy = "budgets:\n" + "".join(
        f"- {{name: b{n}, scope: run, match: {{team: t{n}}}, max_cost: 2}}\n" for n in range(1000)
    )
    row("Reading a policy of 1,000 budgets", _microseconds(lambda: parse_policy(policy), 1))
