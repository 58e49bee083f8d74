import asyncio
import json
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from websockets.sync.client import connect

from outlay.protocol import MAX_MESSAGE_BYTES
from outlay_sidecar.api.openapi import openapi
from outlay_sidecar.ledger.batches import Batcher
from outlay_sidecar.schema.messages import Reserve, Settle
from outlay_sidecar.service.dispatch import dispatch_in_order
from tests.rig.agents import HOUSE_MODEL, Agent, scope

DESCRIPTION = Path(__file__).parents[2] / "docs" / "openapi.json"
DEMAND = {"provider": "openai", "model": "house", "input_tokens": 0, "output_limit": 5}


def reserving(*scopes, **changes):
    context = {"scopes": list(scopes) or [scope("run", "r")]}
    return {"id": "c", "context": context, "demand": DEMAND} | changes


def outcomes(sidecar, *frames):
    """Sends the frames on one stream, and gives the first field of each reply."""
    with connect(sidecar.url.replace("http", "ws") + "/v1/stream", proxy=None) as socket:
        for frame in frames:
            socket.send(json.dumps(frame))
        replies = []
        while len(replies) < sum(map(len, frames)):
            replies += json.loads(socket.recv())
    return [next(iter(reply.values())) for reply in replies]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (reserving(demand=DEMAND | {"input_tokens": -1}), "$.demand.input_tokens"),
        (reserving(demand=DEMAND | {"output_limt": 5}), "output_limt"),
        (reserving(id="x" * 257), "length <= 256"),
        (reserving(scope("run", "r", max_cost=5)), "max_cost"),
        (reserving(scope("run", "r", max_turns=1.5)), "Expected `int`"),
        (reserving(scope("run", "r", max_cost_nanos=2**53)), "<= 2000000000000000"),
        (reserving(scope("run", "r", dict.fromkeys(map(str, range(65)), ""))), "length <= 64"),
        (reserving(*(scope("run", str(n)) for n in range(65))), "length <= 64"),
        (reserving(scope("run", "r") | {"unbounded_hold_nanos": 0}), ">= 1"),
        (reserving(scope("subagent", "s")), "outermost scope"),
        (reserving(scope("run", "r"), scope("run", "r")), "inside itself"),
        (b"{not json", "malformed"),
        (b'{"id": "\xff"}', "UTF-8"),
        (b'{"context": ' + b"[" * 1_000_000, "while deserializing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_gets_its_cause_and_changes_nothing(sidecar, redis_server, body, cause):
    running = sidecar(HOUSE_MODEL)
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = running.agent.post("/v1/reserve", content=content)
    assert (response.status_code, response.json()["error"]) == (400, "invalid")
    assert cause in response.json()["message"]
    assert sorted(redis_server.client.keys()) == [b"outlay:format", b"outlay:id"]


def test_a_body_past_the_limit_is_refused(sidecar):
    response = sidecar().agent.post("/v1/reserve", content=b" " * (MAX_MESSAGE_BYTES + 1))
    assert response.status_code == 413


@pytest.mark.parametrize("run_id", ["a/b?c#d", "}{ tab\t", "line\nbreak", "<b>雪</b>", "%2F"])
def test_an_id_stays_text(sidecar, run_id):
    agent = Agent(sidecar(HOUSE_MODEL), scope("run", run_id))
    agent.spend(3)
    assert (agent.sidecar.run(run_id)["id"], agent.balance(run_id)) == (run_id, (3, 0))


def test_a_frame_takes_effect_in_order_and_a_bad_message_spoils_no_other(sidecar):
    capped = scope("run", "r", max_output_tokens=5)
    frame = [
        {"op": "reserve"} | reserving(capped),
        {"op": "nonsense"},
        {"op": "settle", "id": "c", "usage": {"input_tokens": 0, "output_tokens": 0}},
        {"op": "reserve"} | reserving(capped, id="d"),
    ]
    replies = outcomes(sidecar(HOUSE_MODEL), frame[:2], frame[2:])
    assert replies == ["granted", "invalid", "settled", "granted"]


@pytest.mark.parametrize("policy", ["", "shard_by: tenant"])
def test_a_frame_keeps_its_order_at_a_sidecar_that_did_not_grant_the_calls_it_ends(sidecar, policy):
    capped = scope("run", "r", max_writes=1, max_output_tokens=5)
    first = Agent(sidecar(HOUSE_MODEL + policy), capped)
    write = {"tool": "send", "effect": "write"}
    first.send("charge_tool", id="sent", **write)
    first.reserve(5, "held")
    frame = [
        {"op": "refund_tool", "id": "sent"},
        {"op": "charge_tool", "id": "again", "context": first.context, **write},
        {"op": "settle", "id": "never-granted"},
        {"op": "settle", "id": "held", "usage": {"input_tokens": 0, "output_tokens": 0}},
        {"op": "reserve"} | reserving(capped),
    ]
    replies = outcomes(sidecar(HOUSE_MODEL + policy), frame)
    assert replies == ["released", "granted", "unknown", "settled", "granted"]


def test_the_frames_of_agents_that_ask_together_go_to_redis_in_one_batch(sidecar, monkeypatch):
    running, batches, send = sidecar(HOUSE_MODEL), [], Batcher._send

    def frame(agent):
        Agent(running).reserve(5, f"last-{agent}")
        sent = [
            {"op": "settle", "id": f"last-{agent}"},
            reserving(op="reserve", id=f"next-{agent}"),
        ]
        return msgspec.json.decode(json.dumps(sent), type=list[Settle | Reserve])

    async def ask_together(frames):
        await asyncio.gather(*(dispatch_in_order(running.service, each) for each in frames))

    def recording(batcher, batch):
        batches.append([each["op"] for each, _, _ in batch if each["op"] != "due"])
        return send(batcher, batch)

    frames = [frame(agent) for agent in range(8)]
    monkeypatch.setattr(Batcher, "_send", recording)
    running.inside(ask_together(frames))

    assert [batch for batch in batches if batch] == [8 * ["settle"] + 8 * ["reserve"]]


def test_the_openapi_file_is_current():
    assert json.loads(DESCRIPTION.read_text()) == openapi(), (
        "run: python -m outlay_sidecar.api.openapi > docs/openapi.json"
    )


def test_schemathesis_finds_no_server_error(sidecar, tmp_path):
    policy = "approvals: true\nbudgets: [{name: all, scope: standing, window: day, max_cost: 5}]"
    running = sidecar(policy)
    finished = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", DESCRIPTION),
            *(
                "--url",
                running.url,
                "--header",
                f"authorization: Bearer {running.options.admin_token}",
            ),
            *("--checks", "not_a_server_error,response_schema_conformance"),
            *("--phases", "coverage,fuzzing", "--max-examples", "20", "--seed", "1"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout[-6000:]
    assert running.admin.get("/v1/runs").json()["runs"], "no generated request was valid"
