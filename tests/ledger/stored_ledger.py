"""A small ledger with one of everything, kept as a file so that later releases must open it.

When the format's version changes, `python -m tests.ledger.stored_ledger` writes that version's
file. The file of a released version is never rewritten.
"""

import json
import tempfile
from pathlib import Path

import redis

from outlay_sidecar.ledger.records import FORMAT_VERSION
from tests.rig.agents import CENT, HOUSE_MODEL, Agent, at, scope
from tests.rig.servers import RedisServer, Sidecar

FOLDER = Path(__file__).parent / "stored"
NOON = at("2131-03-04T12:00:00Z")  # so that nothing is due by the real clock
POLICY = f"""{HOUSE_MODEL}
approvals: true
budgets:
  - {{name: month, scope: standing, by: [tenant], window: month, timezone: Asia/Tokyo, max_cost: 5}}
  - {{name: ever, scope: standing, max_cost: 9}}
  - {{name: each-model, scope: run, by: [model], max_model_requests: 9}}
"""
THREAD = scope("thread", "ticket", {"tenant": "acme"}, max_cost_nanos=200 * CENT)
RUN, WORKER = scope("run", "r", max_writes=1), scope("subagent", "worker")


def fill(sidecar):
    sidecar.set_clock(NOON)
    finished = Agent(sidecar, THREAD, scope("run", "finished"))
    finished.send("open")
    finished.spend(10)
    finished.send("close")

    worker = Agent(sidecar, THREAD, RUN, WORKER)
    Agent(sidecar, THREAD, RUN).send("open")
    worker.settle(worker.reserve(20, "upper-bound"))
    worker.reserve(40, "held")
    worker.send("charge_tool", id="tool", tool="send", effect="write")
    worker.send("request_budget", id="pending", effect="write", amount=2, reason="two more")
    assert worker.reserve(300, "refused")["decision"] == "exhausted"
    grant = {"id": "g", "budget": "ever", "add": {"max_cost_nanos": CENT}, "who": "ops", "why": "y"}
    sidecar.admin.post("/v1/grants", json=grant).raise_for_status()


# Plain commands rather than DUMP, whose bytes only some servers read. Latin-1 carries any byte.
def dump(port):
    with redis.Redis(port=port, encoding="latin-1", decode_responses=True) as client:
        readers = {
            "string": lambda key: ["SET", client.get(key)],
            "list": lambda key: ["RPUSH", *client.lrange(key, 0, -1)],
            "hash": lambda key: ["HSET", *sum(client.hgetall(key).items(), ())],
            "zset": lambda key: [
                "ZADD",
                *(word for m, score in client.zscan_iter(key) for word in (f"{score:.0f}", m)),
            ],
        }
        return {key: readers[client.type(key)](key) for key in sorted(client.keys())}


def restore(client, file):
    for key, (command, *words) in json.loads(file.read_text()).items():
        client.execute_command(command, key, *(word.encode("latin-1") for word in words))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder)
        try:
            fill(sidecar := Sidecar(server.url, POLICY))
            sidecar.stop()
            keys = dump(server.port)
        finally:
            server.stop()
    (FOLDER / f"format-{FORMAT_VERSION}.json").write_text(json.dumps(keys, indent=1) + "\n")
