"""Realtime sockets are calls with no worst case."""

import json
import threading

import openai
import pytest
from google import genai
from websockets.sync.client import connect
from websockets.sync.server import serve

from outlay.errors import BudgetUnenforceable
from tests.sdks.ways import COST_NANOS, POLICY, charges

WITH_HOLD = POLICY + "unbounded_hold: 1.00"
USAGE = {"input_tokens": 3, "output_tokens": 7}
DONE = json.dumps({"type": "response.done", "response": {"id": "resp_1", "usage": USAGE}})


@pytest.fixture
def server():
    def answer(connection):
        for _ in connection:
            connection.send([DONE[:20], DONE[20:]])

    with serve(answer, "127.0.0.1", 0, process_request=lambda _, r: opened.append(r)) as started:
        started.opened = opened = []
        started.url = f"ws://127.0.0.1:{started.socket.getsockname()[1]}"
        threading.Thread(target=started.serve_forever, daemon=True).start()
        yield started


def client_of(kind, server):
    return kind(api_key="key", base_url=server.url, websocket_base_url=server.url + "/v1")


@pytest.mark.filterwarnings("ignore:Live Interactions usage")
async def test_under_a_cost_limit_no_socket_opens(guarded, server):
    guarded(POLICY, max_cost=5)
    blocking, asynchronous = client_of(openai.OpenAI, server), client_of(openai.AsyncOpenAI, server)
    google = genai.Client(api_key="key", http_options={"base_url": server.url}).aio

    for manager in (blocking.realtime.connect(model="house"), blocking.responses.connect()):
        with pytest.raises(BudgetUnenforceable, match="socket"):
            manager.__enter__()
    for manager in (
        asynchronous.realtime.connect(model="house"),
        asynchronous.responses.connect(),
        google.interactions.connect("int_1"),
    ):
        with pytest.raises(BudgetUnenforceable, match="socket"):
            await manager.__aenter__()

    assert not server.opened


async def test_with_a_hold_a_socket_settles_at_its_real_cost(guarded, server):
    run = guarded(WITH_HOLD, max_cost=5)
    headers = {"baggage": "outlay.run=r,user=ann"}

    realtime = client_of(openai.OpenAI, server).realtime
    with realtime.connect(model="house", extra_headers=headers) as connection:
        connection.response.create()
        assert connection.recv().type == "response.done"
        assert run.record()["held"]["cost_nanos"] == 10**9
    async with client_of(openai.AsyncOpenAI, server).realtime.connect(model="house") as connection:
        await connection.response.create()
        await connection.recv()

    assert charges(run) == [(7, False)] * 2
    assert run.record()["spent"]["cost_nanos"] == 2 * COST_NANOS
    assert server.opened[0].headers["baggage"] == "user=ann"


def test_other_sockets_are_untouched(guarded, server):
    guarded(POLICY, max_model_requests=0)

    with connect(server.url + "/realtime") as connection:
        connection.send("hello")
        assert connection.recv() == DONE
