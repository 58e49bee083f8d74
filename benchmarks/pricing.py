"""The processor time of pricing a call and of reading a policy."""

import itertools
import time
import timeit
from collections.abc import Callable

from benchmarks.report import row, table
from benchmarks.rig import Rig
from outlay_sidecar.billing import Demand, Usage
from outlay_sidecar.policy import parse_policy
from outlay_sidecar.pricing import Catalog


def _microseconds(work: Callable[[], object], number: int, repeat: int = 7) -> float:
    seconds = min(timeit.repeat(work, number=number, repeat=repeat, timer=time.process_time))
    return seconds / number * 1e6


def pricing(_: Rig) -> None:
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
