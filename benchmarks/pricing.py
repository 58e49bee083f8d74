"""The processor time of pricing a call and of reading a policy."""

import itertools
import time
import timeit
from collections.abc import Callable

from outlay_sidecar.billing import Demand, Usage
from outlay_sidecar.policy import parse_policy
from outlay_sidecar.pricing import Catalog


def report(step: str, work: Callable[[], object], number: int, repeat: int = 7) -> None:
    seconds = min(timeit.repeat(work, number=number, repeat=repeat, timer=time.process_time))
    each = seconds / number
    print(f"| {step} | {f'{each * 1e6:.1f} µs' if each < 1e-4 else f'{each * 1e3:.1f} ms'} |")


def main() -> None:
    catalog = Catalog({})
    print("| Step | Time |\n|---|---|")
    report("Loading the prices", catalog.warm, number=1, repeat=1)
    demand = Demand("openai", "gpt-4o", 9000, host="api.openai.com")
    usage = Usage(2000, 300, model="gpt-4o-2024-08-06", options={"service_tier": "default"})
    quote = catalog.quote(demand)
    new = (Demand("openai", "gpt-5.6", 1, host=f"host-{n}") for n in itertools.count())
    report("First call to a model in each half hour", lambda: catalog.quote(next(new)), 20)
    report("A hold", lambda: catalog.quote(demand).worst(), 10_000)
    report("A bill", lambda: quote.bill(usage), 10_000)
    policy = "budgets:\n" + "".join(
        f"- {{name: b{n}, scope: run, match: {{team: t{n}}}, max_cost: 2}}\n" for n in range(1000)
    )
    report("Reading a policy of 1,000 budgets", lambda: parse_policy(policy), 1)


if __name__ == "__main__":
    main()
