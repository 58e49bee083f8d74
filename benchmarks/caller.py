"""Makes one kind of call, and times it: `caller.py KIND URL [PROMPT_BYTES]`.

For each number on its input it makes that many calls, and prints their seconds as a JSON list.
Whether Outlay guards them is up to the environment. It runs in the peers' environments too.
"""

import asyncio
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]
KIND, URL = sys.argv[1:3]
PROMPT_BYTES = int(sys.argv[3]) if sys.argv[3:] else 40
PROMPT = ("Summarise the report, then list what is left to do.\n" * PROMPT_BYTES)[:PROMPT_BYTES]


def _messages() -> Any:
    # A new string each time, as an agent would have, so that nothing can be remembered about it.
    return [{"role": "user", "content": os.urandom(4).hex() + PROMPT}]


def _openai(asynchronous: bool = False) -> Any:
    import openai

    client = openai.AsyncOpenAI if asynchronous else openai.OpenAI
    return client(base_url=f"{URL}/v1", api_key="sk-big", max_retries=0)


def chat(asynchronous: bool = False) -> Call:
    create = _openai(asynchronous).chat.completions.create
    return lambda: create(model="gpt-4o", messages=_messages(), max_tokens=1000)


def chat_async() -> Call:
    return chat(asynchronous=True)


def chat_by_websocket() -> Call:
    """As when the sidecar is on another host."""
    from outlay.settings import Settings

    Settings.is_local = False
    return chat()


def chat_traced() -> Call:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(InMemorySpanExporter()))
    trace.set_tracer_provider(provider)
    return chat()


def chat_stream() -> Call:
    create = _openai().chat.completions.create
    request = {"model": "gpt-4o", "max_tokens": 2000, "stream": True, "user": "chunks=2000"}
    return lambda: sum(1 for _ in create(messages=_messages(), **request))


def responses() -> Call:
    create = _openai().responses.create
    return lambda: create(model="gpt-4o", input=_messages(), max_output_tokens=1000)


def anthropic() -> Call:
    from anthropic import Anthropic

    create = Anthropic(base_url=URL, api_key="test").messages.create
    return lambda: create(model="claude-sonnet-4-6", messages=_messages(), max_tokens=1000)


def gemini() -> Call:
    from google import genai

    client = genai.Client(api_key="test", http_options={"base_url": URL})
    return lambda: client.models.generate_content(
        model="gemini-2.5-flash",
        contents=_messages()[0]["content"],
        config={"max_output_tokens": 1000},
    )


def bedrock() -> Call:
    import boto3

    login = {
        "aws_access_key_id": "test",
        "aws_secret_access_key": "test",
        "region_name": "us-east-1",
    }
    client = boto3.client("bedrock-runtime", endpoint_url=URL, **login)
    return lambda: client.converse(
        modelId="amazon.nova-pro-v1:0",
        messages=[{"role": "user", "content": [{"text": _messages()[0]["content"]}]}],
        inferenceConfig={"maxTokens": 1000},
    )


def raw_http(path: str = "/v1/chat/completions") -> Call:
    import httpx

    client, request = httpx.Client(base_url=URL), {"model": "gpt-4o", "max_tokens": 1000}
    return lambda: client.post(path, json=request | {"messages": _messages()})


def other_http() -> Call:
    return raw_http("/api/orders")


def scope() -> Call:
    import outlay

    return lambda: outlay.run(max_cost=1).call(int)


def tool(effect: Any = "write") -> Call:
    import outlay

    @outlay.tool(effect=effect)
    def act(text: str) -> None:
        pass

    return lambda: act(_messages()[0]["content"])


def read_tool() -> Call:
    return tool("read")


def http_api() -> Call:
    import httpx2

    client = httpx2.Client(base_url=os.environ["OUTLAY_URL"])
    context = {"scopes": [{"kind": "run", "id": "http"}], "resource": {"tenant": "a", "team": "t"}}
    demand = {"provider": "openai", "model": "gpt-4o", "input_tokens": 100, "output_limit": 1000}

    def call() -> None:
        call_id, usage = os.urandom(12).hex(), {"input_tokens": 20, "output_tokens": 1000}
        client.post("/v1/reserve", json={"id": call_id, "context": context, "demand": demand})
        client.post("/v1/settle", json={"id": call_id, "usage": usage}).raise_for_status()

    return call


async def _time(call: Call, count: int) -> list[float]:
    seconds = []
    for _ in range(count):
        started = time.perf_counter()
        if asyncio.iscoroutine(result := call()):
            await result
        seconds.append(time.perf_counter() - started)
    return seconds


async def _main() -> None:
    call = globals()[KIND]()
    for line in sys.stdin:
        print(json.dumps(await _time(call, int(line))), flush=True)


if __name__ == "__main__":
    asyncio.run(_main())
