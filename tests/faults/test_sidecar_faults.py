import asyncio
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import outlay
from outlay.modes import ASYNC
from outlay.runtime import runtime
from outlay.settings import Settings
from outlay_sidecar.ledger.batches import StoreUnavailable
from outlay_sidecar.schema.messages import Reserve
from outlay_sidecar.service.dispatch import HANDLERS
from tests.rig.agents import CENT, HOUSE_MODEL
from tests.rig.guard import reserve as reserve_in
from tests.rig.programs import eventually
from tests.rig.relay import Relay


def used(cents):
    return {"input_tokens": 0, "output_tokens": cents}


def balance(guard):
    run = guard.record()
    return run["spent"]["cost_nanos"] / CENT, run["held"]["cost_nanos"] / CENT


def lines(caplog):
    return [record.message for record in caplog.records if record.name == "outlay"]


@pytest.fixture(autouse=True, params=["lines", "websocket"])
def wire(request, monkeypatch):
    monkeypatch.setattr(Settings, "is_local", request.param == "lines")


@pytest.fixture
def relayed(guarded, monkeypatch):
    """A guard with a $1 cap that reaches its sidecar through a relay."""
    guard = guarded(HOUSE_MODEL, max_cost=1)
    with Relay(guard.port) as guard.relay:
        monkeypatch.setenv("OUTLAY_URL", f"http://127.0.0.1:{guard.relay.port}")
        yield guard
        runtime.reset()


def test_a_message_whose_reply_is_lost_is_sent_again_and_applies_once(relayed, reserve):
    reserve(1).settle(used(1))
    assert balance(relayed) == (1, 0)
    relayed.relay.lose_reply_to = b""
    hold = reserve(60)
    relayed.relay.lose_reply_to = b""
    hold.settle(used(50))
    assert (balance(relayed), relayed.relay.lost) == ((51, 0), 2)


def test_a_silent_sidecar_gets_a_bounded_wait_and_one_log_line_each_way(
    relayed, reserve, monkeypatch, caplog
):
    monkeypatch.setenv("OUTLAY_TIMEOUT", "1")
    reserve(1).settle(used(1))
    balance(relayed)
    relayed.relay.passing.clear()
    for _ in range(2):
        with pytest.raises(outlay.SidecarUnavailable, match="nothing was sent") as raised:
            reserve(10)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)

    relayed.relay.passing.set()
    # The reservation that was stuck on the way arrives too, and must hold nothing in the end.
    eventually(lambda: len(lines(caplog)) == 2)
    assert balance(relayed) == (1, 0)
    assert ["unavailable" in lines(caplog)[0], "again" in lines(caplog)[1]] == [True, True]


async def test_a_silent_sidecar_blocks_no_event_loop_and_a_cancelled_call_holds_nothing(relayed):
    demand = {"provider": "openai", "model": "house", "input_tokens": 0, "output_limit": 10}
    (await reserve_in(ASYNC, demand)).settle(used(1))
    relayed.relay.passing.clear()
    waiting = asyncio.create_task(reserve_in(ASYNC, demand))
    for _ in range(20):
        await asyncio.sleep(0.001)
    assert not waiting.done()
    waiting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiting
    relayed.relay.passing.set()
    assert balance(relayed) == (1, 0)


def test_settlements_made_while_the_sidecar_is_away_arrive_when_it_returns(
    guarded, sidecar, reserve
):
    guard = guarded(HOUSE_MODEL, max_cost=1)
    first, second = reserve(40), reserve(40)
    guard.stop()
    first.settle(used(3))
    second.release()
    again = sidecar(HOUSE_MODEL, port=guard.port)
    eventually(lambda: again.run(guard.run_id)["held"]["cost_nanos"] == 0)
    assert again.run(guard.run_id)["spent"]["cost_nanos"] == 3 * CENT


def test_a_call_rides_out_a_restart_of_the_store(guarded, sidecar, own_redis, reserve):
    guard = guarded(via=sidecar(HOUSE_MODEL, own_redis.url), max_cost=1)
    hold = reserve(90)
    own_redis.stop()
    hold.settle(used(5))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(reserve, 90)
        eventually(lambda: guard.service.ledger.fault)
        own_redis.start()
        waiting.result().settle(used(6))
    assert balance(guard) == (11, 0)


def test_failing_open_is_a_choice_and_its_calls_are_counted_later(relayed, reserve, monkeypatch):
    monkeypatch.setenv("OUTLAY_TIMEOUT", "1")
    monkeypatch.setenv("OUTLAY_FAIL_OPEN", "true")
    reserve(1).settle(used(1))
    balance(relayed)
    relayed.relay.passing.clear()
    for _ in range(3):
        hold = reserve(60)
        assert hold.failed_open
        hold.settle(used(50))
    relayed.relay.passing.set()
    eventually(lambda: balance(relayed) == (151, 0))
    with pytest.raises(outlay.BudgetExhausted):
        reserve(1)


def test_a_settlement_that_overtakes_its_own_late_reservation_is_sent_again(
    guarded, reserve, monkeypatch
):
    guard = guarded(HOUSE_MODEL, max_cost=1)
    monkeypatch.setenv("OUTLAY_TIMEOUT", "1")
    monkeypatch.setenv("OUTLAY_FAIL_OPEN", "true")
    reserve(1).settle(used(1))
    balance(guard)

    async def fail(*_):
        raise StoreUnavailable("away")

    with monkeypatch.context() as outage:
        outage.setitem(HANDLERS, Reserve, HANDLERS[Reserve]._replace(handle=fail))
        reserve(60).settle(used(5))
        runtime.client.flush()
    eventually(lambda: balance(guard) == (6, 0), seconds=10)


def test_a_wrong_token_never_fails_open(guarded, sidecar, reserve, monkeypatch):
    guarded(via=sidecar(HOUSE_MODEL, token="right"))
    monkeypatch.setenv("OUTLAY_TOKEN", "wrong")
    monkeypatch.setenv("OUTLAY_FAIL_OPEN", "true")
    with pytest.raises(outlay.ConfigError, match="OUTLAY_TOKEN"):
        reserve(1)


def test_a_live_call_keeps_its_lease(guarded, reserve):
    guard = guarded(HOUSE_MODEL + "lease_ms: 1500", max_cost=1)
    hold = reserve(40)
    ledger = guard.service.ledger
    granted_at = ledger.now_ms(ledger.shards[0])
    eventually(lambda: ledger.now_ms(ledger.shards[0]) > granted_at + 3000)
    assert balance(guard) == (0, 40)
    hold.release()


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_child_has_its_own_connection_and_leaves_its_parents_holds_alone(guarded, reserve):
    guard = guarded(HOUSE_MODEL, max_cost=1)
    hold = reserve(40)
    if (child := os.fork()) == 0:
        try:
            hold.abandon()
            reserve(10).settle(used(7))
            runtime.reset()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert balance(guard) == (7, 40)
    hold.settle(used(2))
    assert balance(guard) == (9, 0)


def test_threads_and_event_loops_share_one_connection(guarded, reserve):
    guard = guarded(HOUSE_MODEL, max_cost=3)
    demand = {"provider": "openai", "model": "house", "input_tokens": 0, "output_limit": 1}

    async def spend():
        try:
            (await reserve_in(ASYNC, demand)).settle(used(1))
        except outlay.BudgetExhausted:
            return 0
        return 1

    async def spend_many():
        return sum(await asyncio.gather(*(spend() for _ in range(100))))

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: asyncio.run(spend_many()), range(8))) == 300
    assert balance(guard) == (300, 0)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OUTLAY_URL", "127.0.0.1:7878"),
        ("OUTLAY_URL", "http://127.0.0.1:port"),
        ("OUTLAY_TIMEOUT", "10s"),
        ("OUTLAY_FAIL_OPEN", "maybe"),
        ("OUTLAY_SCOPE", "[1]"),
        ("OTEL_RESOURCE_ATTRIBUTES", "tenant"),
    ],
)
def test_a_bad_variable_is_named(guarded, monkeypatch, name, value):
    guarded(HOUSE_MODEL)
    monkeypatch.setenv(name, value)
    with pytest.raises(outlay.ConfigError, match=name):
        runtime.client.start()
        runtime.scopes.current().encode(runtime.client.resource)
