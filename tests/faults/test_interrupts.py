"""An exception at any line of the guard, as from Ctrl-C or a time limit, harms no later call."""

import asyncio
import gc
import random
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from pathlib import Path

import openai
import pytest
import requests
from opentelemetry import baggage, context

import outlay
from outlay.client.connection import Connection
from outlay.runtime import runtime
from outlay.settings import Settings
from tests.rig.programs import bound_socket, eventually
from tests.rig.provider import Answer
from tests.sdks import ways
from tests.sdks.ways import COST_NANOS, HELLO, POLICY

GUARD = str(Path(outlay.__file__).parent)
TOOLS = [{"type": "function", "function": {"name": "send_email"}}]

# An interrupted library leaves its sockets open, and Python only reports a finalizer's exception.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


class TimeLimit(Exception):
    """Like Celery's soft time limit, which is an ordinary exception."""


class Lines:
    """Counts the guard's lines that this thread runs, and can raise at one visit to one of them."""

    def __init__(self, target=None, error=None):
        self.visits, self.has_raised = Counter(), False
        self._target, self._error = target, error

    def __enter__(self):
        sys.settrace(self._in_guard)
        return self

    def __exit__(self, *error):
        sys.settrace(None)

    @staticmethod
    @contextmanager
    def paused():
        trace = sys.gettrace()
        sys.settrace(None)
        yield
        sys.settrace(trace)

    def _in_guard(self, frame, event, argument):
        return self._step if frame.f_code.co_filename.startswith(GUARD) else None

    def _step(self, frame, event, argument):
        if event == "line":
            line = frame.f_code.co_filename, frame.f_lineno
            self.visits[line] += 1
            if (line, self.visits[line]) == self._target:
                self.has_raised = True
                raise self._error
        return self._step


class Program:
    def __init__(self, provider, exits):
        options = {"base_url": provider.url + "/v1", "api_key": "key", "max_retries": 0}
        self.provider, self.url = provider, provider.url + "/v1/chat/completions"
        self.gpt = exits.enter_context(openai.OpenAI(**options)).chat.completions
        self.async_client = openai.AsyncOpenAI(**options)
        self.session = exits.enter_context(requests.Session())
        self.google = exits.enter_context(ways.google_client(ways.Call(provider.url, 0, "", (), 0)))
        self.sent = []
        self.kept = []  # A notebook keeps each traceback, and so everything in its frames.
        self.send_email = outlay.tool(effect="write", name="send_email")(self.sent_one)

    def sent_one(self):
        self.sent.append("email")

    async def whole(self):
        return self.gpt.create(**HELLO).choices[0].message.content

    async def streamed(self):
        with self.gpt.create(**HELLO, stream=True) as chunks:
            return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    async def in_asyncio(self):
        return (await self.async_client.chat.completions.create(**HELLO)).choices[0].message.content

    async def plain(self):
        return self.session.post(self.url, json=HELLO).json()["choices"][0]["message"]["content"]

    async def gemini(self):
        config = {"max_output_tokens": 100, "automatic_function_calling": {"disable": True}}
        return self.google.models.generate_content(model="house", contents="Hi", config=config).text

    async def with_a_tool(self):
        self.provider.script = lambda request: Answer(
            input_tokens=3,
            output_tokens=7,
            tool_calls=[("send_email", {})] * ("tools" in request.body),
        )
        for _ in self.gpt.create(**HELLO, tools=TOOLS).choices[0].message.tool_calls:
            self.send_email()
        return "Hello there."

    async def refused(self):
        with suppress(outlay.BudgetExhausted):
            self.gpt.create(**HELLO | {"max_tokens": 8000, "n": 128})
        return "Hello there."

    async def failed(self):
        with suppress(requests.ConnectionError):
            self.session.post(self.url.replace(self.provider.url, self.nowhere), json=HELLO)
        return "Hello there."


@pytest.fixture
async def program(provider):
    provider.script = ways.ANSWER
    with ExitStack() as exits:
        program = Program(provider, exits)
        program.nowhere = f"http://127.0.0.1:{exits.enter_context(bound_socket()).getsockname()[1]}"
        async with program.async_client:
            yield program
    program.kept.clear()
    gc.collect()


async def assert_later_calls_are_right(program, again):
    received = len(program.provider.requests)
    with outlay.run(max_cost=0):
        for call in (program.plain, again):
            with pytest.raises(outlay.BudgetExhausted):
                await call()
    assert len(program.provider.requests) == received
    assert await again() == "Hello there."


async def lines_of(call):
    """The first and the last visit to each line."""
    with Lines() as lines:
        await call()
    return {(line, visit) for line, visits in lines.visits.items() for visit in (1, visits)}


async def interrupt_each(targets, call, error, program, again):
    raised = 0
    for target in sorted(targets):
        try:
            with Lines(target, error) as lines:
                await call()
        except BaseException as caught:
            if not lines.has_raised:
                raise
            program.kept.append(caught)
        raised += lines.has_raised
        try:
            await assert_later_calls_are_right(program, again)
        except BaseException as failure:
            failure.add_note(f"After an exception at {target}")
            raise
    # Some lines run only when the sidecar is slow to answer.
    assert raised > 0.7 * len(targets) > 50


def assert_all_is_counted(run, program):
    """A hold that was still being renewed would never end."""
    record = eventually(lambda: (now := run.record())["held"]["cost_nanos"] == 0 and now)
    assert record["spent"]["cost_nanos"] >= program.provider.calls * COST_NANOS
    assert record["spent"]["writes"] >= len(program.sent)


@pytest.mark.parametrize(
    ("way", "error"),
    [
        ("whole", KeyboardInterrupt),
        ("streamed", TimeLimit),
        ("in_asyncio", asyncio.CancelledError),
        ("plain", TimeLimit),
        ("gemini", KeyboardInterrupt),
        ("with_a_tool", KeyboardInterrupt),
        ("refused", KeyboardInterrupt),
        ("failed", KeyboardInterrupt),
    ],
)
async def test_an_exception_at_each_line_in_turn(guarded, provider, program, way, error):
    run = guarded(POLICY + "lease_ms: 600\ntools: {write: [send_email]}", max_cost=100)
    call = getattr(program, way)
    again = program.whole if way in ("refused", "failed") else call
    await call()
    await interrupt_each(await lines_of(call), call, error, program, again)
    assert_all_is_counted(run, program)


@pytest.mark.parametrize("is_local", [True, False], ids=["lines", "websocket"])
async def test_an_exception_at_each_line_that_only_a_first_call_runs(
    guarded, program, monkeypatch, spans, is_local
):
    monkeypatch.setattr(Settings, "is_local", is_local)
    run = guarded(POLICY + "lease_ms: 600", max_cost=100)

    async def first_call():
        with Lines.paused():
            runtime.reset()
        await program.whole()

    await program.whole()
    later = await lines_of(program.whole)
    targets = await lines_of(first_call) - later
    await interrupt_each(targets, first_call, KeyboardInterrupt, program, program.whole)
    assert_all_is_counted(run, program)


@pytest.mark.parametrize("is_local", [True, False], ids=["lines", "websocket"])
async def test_an_interrupt_just_as_a_message_is_sent(guarded, program, monkeypatch, is_local):
    monkeypatch.setattr(Settings, "is_local", is_local)
    run, send = guarded(POLICY, max_cost=100), Connection.send
    await program.whole()

    def send_and_interrupt(connection, payload, at_once):
        send(connection, payload, at_once)
        if b'"reserve"' in payload:
            monkeypatch.setattr(Connection, "send", send)
            raise KeyboardInterrupt

    for _ in range(5):
        monkeypatch.setattr(Connection, "send", send_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            await program.whole()
        await assert_later_calls_are_right(program, program.whole)

    assert ways.charges(run) == 6 * [(7, False)]


async def test_a_storm_of_real_signals_gets_no_call_past_a_spent_run(guarded, provider, program):
    run = guarded(POLICY + "lease_ms: 600", max_cost=1000)
    interrupts, is_calling, chance = [], False, random.Random(1)
    await program.whole()

    def interrupt(number, frame):
        if is_calling and frame.f_code.co_filename.startswith(GUARD):
            interrupts.append(number)
            raise KeyboardInterrupt

    def keep_signalling():
        while len(interrupts) < 200:
            time.sleep(chance.uniform(0, 0.002))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, interrupt)
    with ThreadPoolExecutor() as pool:
        signalling = pool.submit(keep_signalling)
        for user, limits in cycle([("paid", {}), ("spent", {"max_cost": 0})]):
            with outlay.run(**limits), suppress(KeyboardInterrupt, outlay.BudgetExhausted):
                try:
                    is_calling = True
                    program.gpt.create(**HELLO, user=user)
                finally:
                    is_calling = False
            if signalling.done():
                break
    signal.signal(signal.SIGUSR1, previous)

    assert "spent" not in {request.body.get("user") for request in provider.requests}
    await assert_later_calls_are_right(program, program.whole)
    eventually(lambda: run.record()["held"]["cost_nanos"] == 0)


async def test_an_interrupt_leaves_the_programs_baggage_as_it_was(guarded, program):
    guarded(POLICY)
    token = context.attach(baggage.set_baggage("outlay.tenant", "acme"))
    with Lines() as lines:
        await program.whole()
    for line, visits in lines.visits.items():
        if line[0].endswith("sending.py"):
            with suppress(KeyboardInterrupt), Lines((line, visits), KeyboardInterrupt):
                await program.whole()
            assert baggage.get_baggage("outlay.tenant") == "acme", line
    context.detach(token)
