"""The scope follows work to tasks, threads, pools and generators."""

import asyncio
import contextvars
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from multiprocessing.pool import ThreadPool

import pytest
import uvloop
from opentelemetry import trace

import outlay
from outlay.runtime import runtime
from tests.rig.trees import ask, flatten, requests_in


@pytest.fixture(autouse=True)
def ledger(guarded):
    return guarded()


def where(*_):
    return "/".join(spec["id"] for spec in runtime.scopes.current().scopes[1:])


async def awhere():
    return where()


def test_a_thread_spends_in_the_scope_that_started_it(ledger, provider):
    class Worker(threading.Thread):
        def run(self):
            ask(provider.url)

    threads = [Worker(), threading.Thread(target=ask, args=[provider.url])]
    with outlay.subagent("a"):
        for thread in threads:
            thread.start()
            thread.join()
    assert requests_in(ledger.record()) == {"a": 2}


def test_a_thread_gets_no_other_context_and_is_not_kept_alive():
    other, seen = contextvars.ContextVar("other", default="unset"), []
    other.set("set")
    with outlay.subagent("a"):
        thread = threading.Thread(target=lambda: seen.append((where(), other.get())))
        thread.start()
        thread.join()
    reference, thread = weakref.ref(thread), None
    assert (seen, reference()) == ([("a", "unset")], None)


def test_a_pooled_thread_takes_each_jobs_scope_and_keeps_none():
    with ThreadPoolExecutor(1) as pool:
        seen = [outlay.subagent(name).call(pool.submit, where).value for name in "ab"]
        seen.append(pool.submit(where))
        assert [job.result() for job in seen] == ["a", "b", ""]


def test_a_callback_is_in_the_scope_that_added_it():
    go, seen = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        job = outlay.subagent("a").call(pool.submit, go.wait).value
        outlay.subagent("b").call(job.add_done_callback, lambda _: seen.append(where()))
        go.set()
    assert seen == ["b"]


def test_multiprocessings_thread_pool():
    with outlay.subagent("maker"):
        pool = ThreadPool(1)
    with pool:
        with outlay.subagent("a"):
            assert [pool.apply(where), *pool.map(where, [1]), *pool.imap(where, [1])] == ["a"] * 3
        assert pool.apply(func=where) == ""


async def test_tasks_and_executors():
    async def branch(name):
        async with outlay.subagent(name):
            loop = asyncio.get_running_loop()
            work = awhere(), asyncio.to_thread(where), loop.run_in_executor(None, where)
            return await asyncio.gather(*work)

    assert await asyncio.gather(branch("a"), branch("b")) == [["a"] * 3, ["b"] * 3]


def test_a_trace_is_a_run_in_other_threads_too(guarded, spans, provider):
    ledger = guarded("run_boundary: trace", run_id=None)
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            with trace.get_tracer("test").start_as_current_span("job") as span:
                pool.submit(ask, provider.url).result()
                assert pool.submit(trace.get_current_span).result() is trace.INVALID_SPAN
            run = ledger.record(f"{span.get_span_context().trace_id:032x}")
            assert run["spent"]["model_requests"] == 1


def steps(name):
    with outlay.subagent(name):
        yield where()
        with outlay.subagent("inner"):
            yield where()
        yield outlay.subagent("called").call(where).value
    yield where()


def test_a_generators_scope_does_not_leak_to_its_consumer():
    seen = [(a, b, where()) for a, b in zip(steps("a"), steps("b"), strict=True)]
    assert seen == [
        ("a", "b", ""),
        ("a/inner", "b/inner", ""),
        ("a/called", "b/called", ""),
        ("", "", ""),
    ]


def test_a_generators_scope_is_not_lost_in_another_context_or_scope():
    generator = steps("a")
    assert contextvars.Context().run(next, generator) == "a"
    with outlay.subagent("consumer"):
        assert [next(generator), next(generator), where()] == ["a/inner", "a/called", "consumer"]
        assert (next(generator), where()) == ("consumer", "consumer")


def test_calls_on_either_side_of_a_yield_are_charged_apart(ledger, provider):
    def answers():
        with outlay.subagent("writer", max_model_requests=2):
            yield ask(provider.url)
            yield ask(provider.url)

    for _ in answers():
        ask(provider.url)
    assert (requests_in(ledger.record()), provider.calls) == ({"writer": 2}, 4)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_tasks_on_either_side_of_an_async_yield(run):
    async def everywhere():
        return {where(), await asyncio.create_task(awhere()), await asyncio.to_thread(where)}

    async def produce():
        async with outlay.subagent("a"):
            for _ in range(3):
                yield await everywhere()

    async def consume():
        generator = produce()
        seen = [await anext(generator), await everywhere()]
        seen.append(await asyncio.ensure_future(anext(generator)))
        return [*seen, *[step async for step in generator], await everywhere()]

    assert run(consume()) == [{"a"}, {""}, {"a"}, {"a"}, {""}]


def test_a_copy_of_a_generators_context_is_in_its_scope():
    def produce():
        with outlay.subagent("a"), ThreadPoolExecutor() as pool:
            yield pool.submit(contextvars.copy_context().run, where).result()

    assert list(produce()) == ["a"]


def test_an_abandoned_generator_closes_its_scope(ledger):
    generator = steps("a")
    next(generator)
    del generator
    gc.collect()
    assert (where(), flatten(ledger.record())["a"]["status"]) == ("", "ok")


@contextmanager
def budget(name):
    with outlay.subagent(name):
        yield


async def test_a_context_manager_shares_its_scope_with_its_block_alone():
    @asynccontextmanager
    async def async_budget():
        async with outlay.subagent("b"):
            yield

    def produce():
        with budget("c"):
            yield where()

    with budget("a"):
        async with async_budget():
            assert [(step, where()) for step in produce()] == [("a/b/c", "a/b")]
    assert where() == ""


@pytest.fixture
def fixture_scope(ledger):
    with outlay.subagent("fixture"):
        yield


def test_a_fixture_shares_its_scope_with_its_test(fixture_scope):
    assert where() == "fixture"


def test_call_keeps_a_generator_in_its_scope(ledger, provider):
    def answers():
        while True:
            yield ask(provider.url)

    generator = outlay.run("job", max_model_requests=2).call(answers).value
    assert (next(generator), where(), ledger.record("job")["status"]) == (
        "Hello there.",
        "",
        "running",
    )
    with pytest.raises(outlay.BudgetExhausted):
        list(generator)
    assert provider.calls == 2


def test_a_kept_generator_takes_values_and_errors_and_returns():
    def echo():
        try:
            yield (yield where())
        except KeyError:
            return where()

    generator = outlay.subagent("a").call(echo).value
    assert (next(generator), generator.send("sent")) == ("a", "sent")
    with pytest.raises(StopIteration, match="a"):
        generator.throw(KeyError())


async def test_acall_keeps_an_async_generator_in_its_scope(ledger):
    cleaned_up = []

    async def produce():
        try:
            yield where()
        finally:
            cleaned_up.append(where())

    generator = (await outlay.subagent("a").acall(produce)).value
    assert (await anext(generator), where()) == ("a", "")
    await generator.aclose()
    assert (cleaned_up, flatten(ledger.record())["a"]["status"]) == (["a"], "ok")


def test_call_refuses_a_coroutine_function():
    with pytest.raises(outlay.ConfigError, match="acall"):
        outlay.subagent("a").call(awhere)


def test_a_kept_generator_left_unfinished_is_closed_once_as_its_loop_ends(caplog):
    unfinished, cleaned_up = [], []

    async def produce():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            cleaned_up.append(where())

    async def main():
        for _ in range(10):
            unfinished.append(outlay.subagent("a").call(produce).value)
            await anext(unfinished[-1])

    asyncio.run(main())
    assert (cleaned_up, caplog.messages) == (["a"] * 10, [])
