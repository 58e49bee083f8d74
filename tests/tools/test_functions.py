import asyncio
import inspect
import json
import threading
import typing
from concurrent.futures import ThreadPoolExecutor

import pytest

import outlay
from outlay.protocol import LIMIT_NAMES, new_id
from outlay.runtime import runtime
from outlay_sidecar.schema.history import PastRun
from tests.rig.programs import eventually
from tests.tools.support import TOOLS, Shop, rows, tool_spend


def attempt(effect, name="act"):
    return outlay.tool(effect=effect, name=name)(lambda: "done")()


def test_fifty_threads_race_for_three_writes(guarded):
    handle, shop, start = guarded(max_writes=3), Shop(), threading.Barrier(50)
    send_email = outlay.tool(effect="write")(shop.send_email)

    def race(number):
        start.wait(60)
        return send_email(str(number))

    with ThreadPoolExecutor(50) as pool:
        results = list(pool.map(race, range(50)))

    assert (len(shop.sent), tool_spend(handle)) == (3, (3, 0))
    assert sum(outlay.is_refusal(result) for result in results) == 47
    assert len(rows(handle, "refused")) == 47


async def test_fifty_tasks_race_for_three_writes_each_with_its_own_key(guarded):
    handle = guarded(TOOLS, max_writes=3)

    async def send_email(to):
        await asyncio.sleep(0)
        return outlay.operation_key()

    dispatch = outlay.dispatcher([send_email])
    results = await asyncio.gather(*(dispatch.acall("send_email", {"to": n}) for n in range(50)))

    keys = {result for result in results if not outlay.is_refusal(result)}
    assert len(keys) == 3
    assert keys == {row["key"] for row in rows(handle, "tool_call")}


@pytest.mark.parametrize(
    ("limits", "ran"),
    [
        ({"max_writes": 0}, []),
        ({"max_writes": 3}, ["destructive", "destructive", "write"]),
        ({"max_writes": 1, "max_destructive": 1}, ["destructive", "write"]),
        ({"max_destructive": 0}, ["write", "write"]),
    ],
)
def test_destructive_calls_count_as_writes_unless_capped_apart(guarded, limits, ran):
    guarded(**limits)
    effects = ["destructive", "destructive", "write", "write"]
    assert [effect for effect in effects if attempt(effect) == "done"] == ran
    assert attempt("read") == "done"


@pytest.mark.parametrize(
    ("name", "spend"),
    [
        ("get_order", (0, 0)),
        ("get_and_purge", (0, 1)),
        ("get_plan_to_purge", (0, 0)),
        ("other", (1, 0)),
    ],
)
def test_the_policy_wins_by_name_then_by_its_strictest_pattern(guarded, name, spend):
    handle = guarded(
        "tools: {read: ['get_*', get_plan_to_purge], write: ['*'], destructive: ['*_purge']}"
    )
    with outlay.subagent("clerk"):
        attempt("destructive", name)
    assert tool_spend(handle) == spend


def test_an_unclassified_tool_is_destructive_and_logged_once(guarded, caplog):
    handle, name = guarded(), f"tool_{new_id()}"
    attempt(None, name)
    attempt(None, name)
    assert tool_spend(handle) == (0, 2)
    assert caplog.text.count(f'tools: {{write: ["{name}"]}}') == 1


def test_a_program_that_clears_its_environment_keeps_its_cap(guarded, monkeypatch):
    guarded(max_writes=1)
    assert attempt("write") == "done"
    monkeypatch.delenv("OUTLAY_URL")
    assert outlay.is_refusal(attempt("write"))


def test_a_read_needs_no_sidecar(guarded, monkeypatch):
    monkeypatch.setenv("OUTLAY_TIMEOUT", "2")
    handle = guarded(max_writes=3)
    attempt("read")
    handle.stop()

    assert attempt("read") == "done"
    shop = Shop()
    with pytest.raises(outlay.SidecarUnavailable):
        outlay.tool(effect="write")(shop.send_email)("a")
    assert shop.sent == []


def test_a_write_made_while_failing_open_is_recorded_later(guarded, sidecar, monkeypatch):
    monkeypatch.setenv("OUTLAY_TIMEOUT", "2")
    monkeypatch.setenv("OUTLAY_FAIL_OPEN", "true")
    handle = guarded(max_writes=1)
    attempt("write")
    handle.stop()

    assert attempt("write") == "done"

    again = sidecar(port=handle.port)
    eventually(lambda: again.run(handle.run_id)["spent"]["writes"] == 2)


def test_a_refund_that_timed_out_after_landing_ends_with_one_write_spent(guarded):
    handle, keys = guarded(max_writes=3), []

    @outlay.tool(effect="write")
    def refund(order_id, idempotency_key, amount=5):
        keys.append(idempotency_key)
        if len(keys) == 1:
            raise TimeoutError
        outlay.mark_duplicate()
        outlay.mark_duplicate()

    with pytest.raises(TimeoutError):
        refund("secret-order")
    assert tool_spend(handle) == (1, 0)
    refund(amount=5.0, order_id="secret-order", idempotency_key="made up by the model")

    assert keys[0] == keys[1]
    assert tool_spend(handle) == (1, 0)
    assert [(row["tool"], row["key"]) for row in rows(handle, "refund")] == [("refund", keys[0])]
    assert "secret-order" not in json.dumps(handle.record())
    assert list(inspect.signature(refund).parameters) == ["order_id", "amount"]


def test_the_next_call_can_use_the_write_that_was_just_refunded(guarded):
    guarded(max_writes=1)
    duplicate = outlay.tool(effect="write")(lambda: outlay.mark_duplicate())
    assert [duplicate() for _ in range(20)] == 20 * [None]


def test_keys_differ_by_run_unless_the_tool_has_its_own_rule(guarded):
    guarded()

    def refund(order_id, note=""):
        return outlay.operation_key()

    plain = outlay.tool(effect="write")(refund)
    ruled = outlay.tool(effect="write", key=lambda order_id: order_id)(refund)
    assert outlay.run("1").call(plain, "a").value != outlay.run("2").call(plain, "a").value
    assert outlay.run("1").call(plain, "a").value == outlay.run("1").call(plain, "a").value
    assert outlay.run("1").call(ruled, "a", "x").value == ruled("a", "y") != ruled("b", "y")


def test_one_call_through_two_layers_is_charged_once_but_other_calls_inside_are_not_free(guarded):
    handle, shop = guarded(max_writes=3), Shop()
    send_email = outlay.tool(effect="write")(shop.send_email)

    @outlay.tool(effect="read")
    def tell_everyone():
        return [send_email(to) for to in "abc"]

    dispatch = outlay.dispatcher({"mail": send_email, "tell_everyone": tell_everyone})
    assert dispatch("mail", '{"to": "z"}') == "sent"
    assert tool_spend(handle) == (1, 0)
    dispatch("tell_everyone", "")
    assert (shop.sent, tool_spend(handle)) == (["z", "a", "b"], (3, 0))


def test_a_retry_under_an_outer_layer_is_an_attempt_of_its_own(guarded):
    handle, keys = guarded(TOOLS, max_writes=3), []

    @outlay.tool(effect="write")
    def send_email(to):
        if keys:
            outlay.mark_duplicate()
        keys.append(outlay.operation_key())

    outlay.dispatcher({"send_email": lambda to: [send_email(to), send_email(to)]})(
        "send_email", {"to": "a"}
    )
    assert (keys[0], tool_spend(handle)) == (keys[1], (1, 0))


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("nothing", "{}", "UnknownTool"),
        ("send_email", '{"to": ', "InvalidArguments"),
        ("send_email", "[1]", "InvalidArguments"),
        ("send_email", '{"cc": "a"}', "InvalidArguments"),
    ],
)
def test_a_call_that_cannot_be_made_is_explained_and_free(guarded, name, arguments, error):
    handle = guarded(max_writes=3)
    dispatch = outlay.dispatcher(Shop().tools)
    dispatch("send_email", {"to": "a"})
    assert json.loads(dispatch(name, arguments))["error"] == error
    assert tool_spend(handle) == (0, 1)


def test_the_refusal_fits_the_functions_return_type_and_names_what_is_left(guarded):
    guarded(max_writes=1, max_destructive=0)

    @outlay.tool(effect="write")
    def note():
        pass

    @outlay.tool(effect="destructive")
    def purge() -> dict[str, int]:
        return {"purged": 1}

    assert purge()["budget"] == {"cap": 0, "used": 0, "remaining": 0}
    assert purge()["allowed_next"] == ["write tools", "finish"]
    assert (outlay.is_refusal(purge()), outlay.is_refusal(note())) == (True, False)
    assert purge()["allowed_next"] == json.loads(note())["allowed_next"] == ["finish"]


def test_a_shadow_cap_refuses_nothing_and_shows_nothing(guarded):
    handle = guarded("budgets: [{name: trial, scope: run, max_writes: 0, mode: shadow}]")
    assert (attempt("write"), outlay.budget_block()) == ("done", "")
    assert len(rows(handle, "would_refuse")) == 1


def test_spans_name_the_tool_and_never_its_arguments(guarded, spans):
    handle = guarded(max_writes=1)
    send_email = outlay.tool(effect="write")(Shop().send_email)
    send_email("secret")
    send_email("secret")

    sent, refused = [s for s in spans.get_finished_spans() if s.name == "execute_tool send_email"]
    assert dict(sent.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "send_email",
        "outlay.run.id": handle.run_id,
        "outlay.tool.effect": "write",
        "outlay.tool.key": rows(handle, "tool_call")[0]["key"],
    }
    assert refused.attributes["error.type"] == "BudgetExhausted"
    assert "secret" not in refused.to_json()


def test_with_the_guard_off_a_tool_just_runs():
    @outlay.tool(effect="destructive")
    def purge(idempotency_key):
        outlay.mark_duplicate()
        return idempotency_key

    assert purge() == purge()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: outlay.tool(effect="writes"), "read, write or destructive"),
        (lambda: outlay.tool("write"), "takes a function"),
        (lambda: outlay.tool(lambda: (yield)), "generator"),
        (lambda: outlay.tool(key=lambda order: order)(lambda to: to), "takes order"),
        (outlay.operation_key, "only while a tool runs"),
        (lambda: outlay.dispatcher([asyncio.sleep])("sleep", {"delay": 0}), "acall"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(outlay.ConfigError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("orders", "used", "needed"), [("aba", 2, 3), ("aab", 2, 2), ("aabc", 3, 3)]
)
def test_calibration_is_told_the_cap_that_refunded_attempts_needed(guarded, orders, used, needed):
    handle = guarded(run_id=None)

    def refusals_under(cap):
        applied = set()

        @outlay.tool(effect="write")
        def refund(order_id, idempotency_key):
            if idempotency_key in applied:
                outlay.mark_duplicate()
            applied.add(idempotency_key)

        with outlay.run(max_writes=cap):
            return sum(outlay.is_refusal(refund(order_id)) for order_id in orders)

    refusals_under(None)
    runtime.client.flush()
    [row] = handle.admin.get("/v1/history").json()["runs"]
    run, writes = PastRun(*row), LIMIT_NAMES.index("max_writes")
    assert (run.used[writes], run.needed[writes], run.needed_pooled) == (used, needed, needed)
    assert refusals_under(needed) == 0 < refusals_under(needed - 1)


def test_the_key_is_hidden_from_type_hints_too():
    @outlay.tool(effect="write")
    def refund(order_id: "str", note, idempotency_key: str) -> bool:
        return True

    assert typing.get_type_hints(refund) == {"order_id": str, "return": bool}


def test_a_tool_that_keeps_being_refused_is_logged_once(guarded, caplog):
    guarded(max_writes=0)
    send_email = outlay.tool(effect="write")(Shop().send_email)
    assert all(outlay.is_refusal(send_email(str(number))) for number in range(3))
    assert caplog.text.count("Outlay refused the tool 'send_email'") == 1
