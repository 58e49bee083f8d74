import asyncio
import json
import socket

import pytest

import outlay
from outlay.modes import BLOCKING, run_blocking
from outlay_sidecar.api import lines, stream
from outlay_sidecar.api.stream import MAX_FRAME_BYTES
from outlay_sidecar.schema.messages import Done, Hello
from outlay_sidecar.service import dispatch
from tests.rig.agents import HOUSE_MODEL
from tests.rig.guard import reserve

HELLO = b'[{"op": "hello"}]\n'


def converse(sidecar, *pieces):
    """All that the sidecar says before it hangs up."""
    with socket.create_connection(("127.0.0.1", sidecar.port), 30) as sock:
        for piece in pieces:
            sock.sendall(piece)
        with sock.makefile("rb") as incoming:
            return [json.loads(line) for line in incoming]


@pytest.mark.parametrize("greeting", [b"{}\n", b'{"token": "wrong"}\n'])
def test_a_missing_or_wrong_token_gets_no_further(sidecar, greeting):
    [problem] = converse(sidecar(token="right"), greeting + HELLO)
    assert problem["error"] == "unauthorized"


def test_a_line_may_arrive_in_pieces(sidecar):
    with socket.create_connection(("127.0.0.1", sidecar(token="right").port), 30) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in b'{"token": "right"}\n' + HELLO:
            sock.sendall(bytes([byte]))
        with sock.makefile("rb") as incoming:
            assert json.loads(incoming.readline()) == {}
            assert "rules" in json.loads(incoming.readline())[0]


@pytest.mark.parametrize(
    ("frame", "error"),
    [(b"[{\n", "invalid"), (b" " * (MAX_FRAME_BYTES + 1), "too_large")],
    ids=["", ""],
)
def test_a_bad_frame_gets_its_cause_and_ends_the_connection(sidecar, frame, error):
    assert converse(sidecar(), b"{}\n", frame)[-1]["error"] == error


def test_a_message_that_cannot_be_answered_ends_the_connection(sidecar, monkeypatch):
    monkeypatch.setattr(dispatch, "HANDLERS", {})
    assert converse(sidecar(), b"{}\n" + HELLO) == [{}]


def test_a_sidecar_that_is_stopped_answers_what_it_has_begun(sidecar, monkeypatch):
    running = sidecar()

    async def stop_and_answer(*_):
        running.begin_to_stop()
        await asyncio.sleep(0.3)
        return Done()

    monkeypatch.setitem(dispatch.HANDLERS, Hello, dispatch.Handler(stop_and_answer, Done))
    assert converse(running, b"{}\n" + HELLO) == [{}, [{}]]


def test_the_guard_gets_through_where_only_http_is_spoken(guarded, monkeypatch):
    monkeypatch.setattr(lines.LineProtocol, "data_received", lines.LineProtocol._hand_over_to_http)
    guard = guarded(HOUSE_MODEL)
    run_blocking(reserve(BLOCKING, {"provider": "openai", "model": "house", "input_tokens": 1}))
    assert guard.record()["spent"]["model_requests"] == 1


def test_each_reply_comes_under_its_messages_id(sidecar):
    frame = {"7": {"op": "renew", "id": "none"}, "x": {"op": "nonsense"}, "3": {"op": "hello"}}
    with socket.create_connection(("127.0.0.1", sidecar().port), 30) as sock:
        sock.sendall(b"{}\n%s\n%s" % (json.dumps(frame).encode(), HELLO))
        with sock.makefile("rb") as incoming:
            _, by_id, [in_order] = (json.loads(incoming.readline()) for _ in range(3))
    assert (by_id["7"]["state"], by_id["x"]["error"]) == ("unknown", "invalid")
    assert by_id["3"] == in_order


def test_the_guard_is_not_confused_by_replies_out_of_order_or_repeated(guarded, monkeypatch):
    guard, frames_of = guarded(HOUSE_MODEL), stream._frames_of
    demand = {"provider": "openai", "model": "house", "input_tokens": 0, "output_limit": 1}

    def backwards_and_twice(ids, replies):
        return 2 * [*frames_of(ids[::-1], replies[::-1])]

    monkeypatch.setattr(stream, "_frames_of", backwards_and_twice)
    for _ in range(5):
        run_blocking(reserve(BLOCKING, demand)).release()
        with outlay.run(max_cost=0), pytest.raises(outlay.BudgetExhausted):
            run_blocking(reserve(BLOCKING, demand))
    assert guard.record()["held"]["cost_nanos"] == 0
