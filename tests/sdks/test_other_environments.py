"""Programs on LiteLLM, on earlier majors of the SDKs, and beside OpenTelemetry's instrumentor."""

import re

import pytest

from tests.rig.programs import outlay_run
from tests.sdks.environments import python_with
from tests.sdks.ways import COST_NANOS, POLICY

# Each way in turn until one fails, and then each once more, saying how it fails.
LOOP = """
with contextlib.suppress(Exception):
    for ask in itertools.cycle(ways):
        ask()
for ask in ways:
    try:
        ask()
    except Exception as error:
        print("raised", type(error).__name__)
"""
PRELUDE = """
import asyncio, contextlib, itertools, os
hello = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 7}
"""
LITELLM = """
import litellm

async def streamed(**options):
    return [chunk async for chunk in await litellm.acompletion(**options, stream=True)]

hello["model"] = os.environ["MODEL"]
run = asyncio.new_event_loop().run_until_complete
ways = [
    lambda: litellm.completion(**hello),
    lambda: list(litellm.completion(**hello, stream=True)),
    lambda: run(litellm.acompletion(**hello)),
    lambda: run(streamed(**hello)),
]
"""
SDKS = """
import anthropic, openai

async def streamed(create):
    return [chunk async for chunk in await create(**hello, stream=True)]

hello["model"] = "house"
gpt, claude = openai.OpenAI().chat.completions, anthropic.Anthropic().messages
run = asyncio.new_event_loop().run_until_complete
ways = [
    lambda: gpt.create(**hello),
    lambda: [chunk.choices[0] for chunk in gpt.create(**hello, stream=True)],
    lambda: run(streamed(openai.AsyncOpenAI().chat.completions.create)),
    lambda: claude.create(**hello),
    lambda: list(claude.create(**hello, stream=True)),
    lambda: run(streamed(anthropic.AsyncAnthropic().messages.create)),
]
"""
INSTRUMENTED = """
import atexit, openai, outlay
from opentelemetry import trace
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter = InMemorySpanExporter()
trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(exporter))
OpenAIInstrumentor().instrument()
outlay.OutlayInstrumentor().instrument()

@atexit.register
def add_up_spans():
    for name in ("gen_ai.usage.output_tokens", "outlay.cost_nanos"):
        print(name, sum(span.attributes.get(name, 0) for span in exporter.get_finished_spans()))

def nested(ask):
    with outlay.thread("ticket", max_cost=1), outlay.subagent("helper", max_cost=1):
        ask()

async def streamed():
    stream = await openai.AsyncOpenAI().chat.completions.create(**hello, stream=True, **counted)
    return [chunk async for chunk in stream]

hello["model"], counted = "house", {"stream_options": {"include_usage": True}}
gpt, run = openai.OpenAI(), asyncio.new_event_loop().run_until_complete
ways = [
    lambda: nested(lambda: gpt.chat.completions.create(**hello)),
    lambda: nested(lambda: gpt.responses.create(model="house", input="Hi", max_output_tokens=7)),
    lambda: nested(lambda: run(streamed())),
]
"""


@pytest.fixture
def run_until_stopped(sidecar, provider):
    """Runs a program under a cap with room for six calls."""

    def run(python, program, **variables):
        ledger = sidecar(POLICY)
        command = [python, "-c", PRELUDE + program + LOOP]
        variables["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"  # else fetched from GitHub
        variables |= provider.env | ledger.env | {"ANTHROPIC_API_BASE": provider.url}
        done = outlay_run(["--run-id", "r", "--max-cost", "0.045"], command, variables)
        record = ledger.run("r")
        assert provider.calls == record["spent"]["model_requests"] == 6, done.stderr
        assert (record["spent"]["cost_nanos"], record["upper_bound"]) == (6 * COST_NANOS, False)
        refused = [row for row in record["audit"] if row["event"] == "refused"]
        return done.stdout, sum(row.get("count", 1) for row in refused)

    return run


@pytest.mark.parametrize("model", ["anthropic/house", "openai/house"])
def test_litellm_is_charged_once_and_stopped_at_its_cap(model, run_until_stopped):
    output, refusals = run_until_stopped(python_with("litellm"), LITELLM, MODEL=model)

    assert re.findall("raised (.*)", output) == ["BudgetExhausted"] * 4
    assert refusals == 1 + 4


@pytest.mark.parametrize(
    "versions", [("openai<3", "anthropic<2"), ("openai==1.60.*", "anthropic==0.49.*")], ids=" ".join
)
def test_earlier_major_versions_are_stopped_at_their_cap(versions, run_until_stopped):
    output, refusals = run_until_stopped(python_with(*versions), SDKS)

    assert re.findall("raised (.*)", output) == ["BudgetExhausted"] * 6
    assert refusals == 1 + 6


def test_beside_the_official_instrumentor_each_call_counts_once(run_until_stopped):
    python = python_with(
        "openai", "opentelemetry-instrumentation-genai-openai", "opentelemetry-sdk"
    )

    output, refusals = run_until_stopped(python, INSTRUMENTED)

    assert re.findall("raised (.*)", output) == ["BudgetExhausted"] * 3
    assert refusals == 1 + 3
    assert f"gen_ai.usage.output_tokens {6 * 7}\noutlay.cost_nanos {6 * COST_NANOS}\n" in output
