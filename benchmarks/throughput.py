"""Calls a second through one worker, from 64 clients."""

from functools import partial
from statistics import median

from benchmarks import load
from benchmarks.report import row, table
from benchmarks.rig import Rig

ROUNDS, CALLS = 5, 10_000


def throughput(rig: Rig) -> None:
    sidecar, provider = rig.sidecar().port, rig.provider.port
    arms = {
        "Hardcap": partial(load.through_gateway, rig.hardcap().port),
        "Outlay: reserve and settle": partial(load.through_stream, sidecar),
        "Outlay: reserve, call the provider, settle": partial(
            load.through_stream, sidecar, provider
        ),
        "Outlay: reserve and settle by HTTP": partial(load.through_http_api, sidecar),
    }
    rounds = [[load.drive(connect, CALLS) for connect in arms.values()] for _ in range(ROUNDS)]
    rates = [median(each) for each in zip(*rounds, strict=True)]
    table("Calls a second, 64 clients, one worker", "Arm", "Calls a second", "Ratio")
    for name, rate in zip(arms, rates, strict=True):
        row(name, rate, rate / rates[0])
