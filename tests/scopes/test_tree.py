import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import outlay
from outlay.protocol import MAX_DEPTH
from outlay.runtime import runtime
from tests.rig.provider import Answer
from tests.rig.trees import aask, ask, flatten, refusal_of, requests_in, run_away

# Each call is billed 10 tokens in and 20 out, which gpt-4o prices at 225,000 nano-dollars.
LIMITS = {
    "max_model_requests": ("model_requests", 3),
    "max_input_tokens": ("input_tokens", 200),
    "max_output_tokens": ("output_tokens", 70),
    "max_cost_nanos": ("cost_nanos", 1_000_000),
}


@pytest.fixture
def url(provider):
    provider.script = Answer(input_tokens=10, output_tokens=20)
    return provider.url


def scope_with(guarded, source, kind, **limits):
    """A scope called "it", limited in code or by policy."""
    if source == "code":
        return guarded(), getattr(outlay, kind)("it", **limits)
    [(limit, value)] = limits.items()
    budget = f"{{name: cap, scope: {kind}, match: {{name: it}}, {limit}: {value}}}"
    return guarded(f"budgets: [{budget}]"), getattr(outlay, kind)("it")


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("kind", ["thread", "run", "subagent"])
@pytest.mark.parametrize("source", ["code", "policy"])
def test_each_scope_holds_each_limit(guarded, provider, url, source, kind, limit):
    measure, value = LIMITS[limit]
    sidecar, scope = scope_with(guarded, source, kind, **{limit: value})
    outcome = scope.call(run_away, url)

    assert (outcome.status, outcome.value) == ("budget_exhausted", None)
    assert (outcome.budget.limit, outcome.budget.limit_value) == (limit, value)
    assert outcome.budget.scope == ("run" if kind == "run" else "thread")
    assert outcome.budget.observed > value
    billed = {
        "model_requests": provider.calls,
        "input_tokens": provider.input_tokens,
        "output_tokens": provider.output_tokens,
        "cost_nanos": provider.calls * 225_000,
    }
    record = flatten(sidecar.record())["it"]
    assert 0 < record["spent"][measure] == billed[measure] <= value
    assert record["status"] == "budget_exhausted"


@pytest.mark.parametrize("kind", ["thread", "run", "subagent"])
@pytest.mark.parametrize("source", ["code", "policy"])
def test_each_scope_holds_wall_time(guarded, provider, url, source, kind):
    sidecar, scope = scope_with(guarded, source, kind, max_wall_ms=600_000)
    with scope:
        ask(url)
        sidecar.set_clock(int(time.time() * 1000) + 601_000)
        assert refusal_of(ask, url).limit == "max_wall_ms"
    assert provider.calls == 1


@pytest.mark.parametrize(("kind", "turns"), [("thread", 2), ("run", 1), ("subagent", 2)])
@pytest.mark.parametrize("source", ["code", "policy"])
def test_each_scope_holds_turns_and_opening_a_run_takes_one(guarded, source, kind, turns):
    _, scope = scope_with(guarded, source, kind, max_turns=2)
    with scope:
        for _ in range(turns):
            outlay.turn()
        refusal = refusal_of(outlay.turn)
    assert (refusal.limit, refusal.observed) == ("max_turns", 3)


def test_a_threads_runs_are_its_turns(guarded):
    guarded(run_id=None)
    with outlay.thread("ticket", max_turns=2):
        statuses = [outlay.run().call(int).status for _ in range(3)]
    assert statuses == ["ok", "ok", "budget_exhausted"]


def test_turns_and_wall_time_do_not_bind_a_subagent(guarded, url):
    sidecar = guarded()
    with outlay.run(max_turns=1, max_wall_ms=600_000):
        sidecar.set_clock(int(time.time() * 1000) + 601_000)
        assert outlay.subagent("worker").call(lambda: (outlay.turn(), ask(url))).status == "ok"
        assert refusal_of(ask, url).limit == "max_wall_ms"


def test_a_thread_keeps_its_counts_across_runs_and_retention(guarded, redis_server, url):
    with_policy = guarded()
    with outlay.thread("ticket", max_model_requests=2), outlay.run():
        ask(url), ask(url)
    runtime.client.flush()
    # Retention at its worst: everything that can expire has.
    for key in redis_server.client.scan_iter():
        if redis_server.client.pttl(key) > 0:
            redis_server.client.delete(key)
    guarded(via=with_policy)
    with outlay.thread("ticket"), outlay.run():
        refusal = refusal_of(ask, url)
    assert (refusal.scope, refusal.limit_value, refusal.observed) == ("thread", 2, 3)


def test_the_parent_of_a_spent_subagent_carries_on(guarded, url):
    sidecar = guarded()
    with outlay.run("job", max_model_requests=5):
        outcome = outlay.subagent("researcher", max_model_requests=2).call(run_away, url)
        assert outlay.subagent("writer").call(ask, url) == outlay.Outcome("ok", "Hello there.")
        ask(url)
    assert (outcome.status, outcome.budget.observed) == ("budget_exhausted", 3)
    tree = flatten(sidecar.record())
    assert requests_in(sidecar.record()) == {"job": 4, "job/researcher": 2, "job/writer": 1}
    assert [scope["status"] for scope in tree.values()] == ["ok", "budget_exhausted", "ok"]


def test_crossing_the_parents_limit_refuses_the_subagent_and_then_the_parent(
    guarded, provider, url
):
    guarded()
    with outlay.thread("parent", max_model_requests=3):
        ask(url)
        child = outlay.subagent("worker", max_model_requests=50).call(run_away, url).budget
        parent = refusal_of(ask, url)
    assert (child.scope, child.owner_thread_id, child.observed) == ("ancestor", "parent", 4)
    assert (parent.scope, parent.observed, provider.calls) == ("thread", 4, 3)


def test_code_reads_what_remains(guarded, url):
    guarded(max_cost=1)
    with outlay.subagent("worker", max_model_requests=3, max_cost=2):
        ask(url)
        assert outlay.remaining() == {"max_model_requests": 2, "max_cost_nanos": 999_775_000}


@pytest.mark.parametrize("kind", ["thread", "run", "subagent"])
def test_reopening_resumes_and_can_only_lower_a_limit(guarded, url, kind):
    guarded()
    scope = getattr(outlay, kind)
    scope("it", max_model_requests=3).call(ask, url)
    assert scope("it", max_model_requests=9).call(outlay.remaining).value == {
        "max_model_requests": 2
    }
    assert scope("it", max_model_requests=1).call(ask, url).status == "budget_exhausted"


def test_opening_an_enclosing_run_again_counts_once_and_leaves_it_open(guarded, url):
    sidecar = guarded()
    with outlay.run("job"):
        with outlay.run("job", max_model_requests=1):
            ask(url)
        record = sidecar.record("job")
        assert (record["status"], record["spent"]["model_requests"]) == ("running", 1)
        assert refusal_of(ask, url).limit_value == 1


async def test_async_forms(guarded, url):
    sidecar = guarded()
    async with outlay.run("job", max_turns=2):
        await outlay.aturn()
        worker = outlay.subagent("worker", max_model_requests=1)
        assert [(await worker.acall(aask, url)).status for _ in "12"] == ["ok", "budget_exhausted"]
        assert await outlay.aremaining() == {"max_turns": 0}
    assert requests_in(sidecar.record()) == {"job": 1, "job/worker": 1}


def test_other_errors_pass_through_call_and_fail_the_scope(guarded):
    sidecar = guarded()
    with pytest.raises(ZeroDivisionError):
        outlay.run("job").call(lambda: 1 / 0)
    with pytest.raises(SystemExit), outlay.run("clean"):
        sys.exit(0)
    assert [sidecar.record(run)["status"] for run in ("job", "clean")] == ["failed", "ok"]


def test_threads_may_share_one_block(guarded, url):
    sidecar, shared = guarded(), outlay.subagent("shared")
    second_is_in, first_is_out = threading.Event(), threading.Event()

    def second():
        with outlay.run("second"):
            with shared:
                second_is_in.set()
                first_is_out.wait(30)
            ask(url)

    with ThreadPoolExecutor() as pool, outlay.run("first"):
        with shared:
            job = pool.submit(second)
            second_is_in.wait(30)
        ask(url)
        first_is_out.set()
        job.result()
    tree = requests_in(sidecar.record())
    assert (tree["first"], tree["first/shared"], tree["first/shared/second"]) == (2, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"max_model_requests": -1}, "max_model_requests must be a whole number"),
        ({"max_turns": True}, "max_turns must be a whole number"),
        ({"max_cost": -0.01}, "max_cost must be dollars"),
        ({"max_cost": float("nan")}, "max_cost must be dollars"),
        ({"max_cost": 1, "max_cost_nanos": 1}, "not both"),
        ({"max_costs": 1}, "Did you mean max_cost"),
        ({"max_costs": None}, "Did you mean max_cost"),
        ({"id": ""}, "1 to 256 characters"),
        ({"attributes": "acme"}, "attributes must be a mapping"),
        ({"attributes": {"tenant": "x" * 257}}, "0 to 256 characters"),
    ],
)
def test_a_mistake_fails_as_the_scope_is_made(arguments, words):
    with pytest.raises(outlay.ConfigError, match=words):
        outlay.run(**arguments)


def test_a_limit_that_cannot_be_bounded_for_the_model_fails_at_opening(guarded):
    guarded()
    with pytest.raises(outlay.BudgetUnenforceable, match="my-deployment") as raised:
        outlay.run(model="my-deployment", max_cost=1).call(pytest.fail)
    assert raised.value.code == "budget_unenforceable"
    assert outlay.run(model="my-deployment", max_model_requests=1).call(int).status == "ok"
    assert outlay.run(model="gpt-4o", max_cost=1).call(int).status == "ok"


def descend(depth, work):
    if depth == 0:
        return work()
    with outlay.subagent(f"level-{depth}", max_model_requests=10):
        return descend(depth - 1, work)


def test_a_tree_20_deep(guarded, url):
    sidecar = guarded(max_model_requests=3)
    assert refusal_of(descend, 20, lambda: run_away(url)).scope == "ancestor"
    assert list(requests_in(sidecar.record()).values()) == [3] * 20


def test_a_tree_1000_wide(guarded, provider, url):
    sidecar = guarded(max_model_requests=990)
    with ThreadPoolExecutor(4) as pool:
        workers = (outlay.subagent(f"worker-{n}", max_model_requests=1) for n in range(1000))
        statuses = list(pool.map(lambda worker: worker.call(ask, url).status, workers))
    tree = requests_in(sidecar.record())
    assert (statuses.count("ok"), provider.calls, sum(tree.values())) == (990, 990, 990)
    assert len(tree) == 1000


def test_a_tree_too_deep_is_refused(guarded, url):
    guarded()
    assert descend(MAX_DEPTH - 1, lambda: ask(url))
    with pytest.raises(outlay.ConfigError, match="at most 64 deep"):
        descend(MAX_DEPTH, pytest.fail)


def test_a_tree_too_wide_is_refused(guarded):
    guarded()
    for number in range(10_000):
        spec = {"kind": "subagent", "id": str(number)}
        runtime.client.tell({"op": "open"}, runtime.scopes.current().child(spec))
    runtime.client.flush()
    with pytest.raises(outlay.ConfigError, match="at most 10,000 agents"):
        outlay.subagent("one more").call(pytest.fail)


WORKER = """
import os, sys
import outlay
from concurrent.futures import ThreadPoolExecutor
from tests.rig.trees import client_for, run_away

def work(number):
    return outlay.subagent(f"{sys.argv[2]}-{number}").call(run_away, sys.argv[1]).budget.scope

client_for(sys.argv[1]).chat
print("ready", flush=True)
input()
print(*set(ThreadPoolExecutor().map(work, range(4))))
"""


def test_a_tree_over_two_processes_and_two_sidecars_keeps_its_roots_cap(
    guarded, sidecar, provider, url
):
    first, second = guarded(), sidecar()
    provider.script.delay = 0.02
    with outlay.run("root", max_cost_nanos=40 * 225_000):
        workers = [
            subprocess.Popen(
                [sys.executable, "-c", WORKER, url, name],
                env=os.environ | each.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for name, each in (("a", first), ("b", second))
        ]
        for worker in workers:
            assert worker.stdout.readline() == "ready\n"
        for worker in workers:
            print(file=worker.stdin, flush=True)
        assert [worker.communicate()[0] for worker in workers] == ["ancestor\n"] * 2
    record = first.record("root")
    assert 38 <= provider.calls <= 40
    assert record["spent"]["cost_nanos"] == provider.calls * 225_000
    assert len(record["children"]) == 8
