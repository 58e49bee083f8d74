"""Every way to ask a model for a reply, through the real SDKs, behind one signature."""

import asyncio
import functools
import inspect
import io
import json

from tests.rig.provider import Answer

# A token costs a micro-dollar going in and a thousand times that coming out.
POLICY = """
models:
  house: &house
    usd_per_mtok: {input: 1, output: 1000}
    context_window: 100000
    max_output_tokens: 8192
  anthropic.claude-house: *house
"""
ANSWER = Answer("Hello there.", input_tokens=3, output_tokens=7)
COST_NANOS = 3 * 1_000 + 7 * 1_000_000
PROMPT = "Say hello"
KEY = "sk-provider-key"
AWS = {"key": "AKIDTEST", "secret": "aws-secret", "region": "us-east-1"}
CLAUDE = "anthropic.claude-house"
SCHEMA = {"type": "object", "properties": {}}

WAYS = {}


def way(*variants):
    """Registers `ask(call, **variant)`, which returns the reply's text, once for each variant."""

    def register(ask):
        for variant in variants:
            name = "-".join([ask.__name__, *variant.split()])
            WAYS[name] = functools.partial(ask, **dict.fromkeys(variant.split(), True))
        return ask

    return register


class Call:
    def __init__(self, url, limit, prompt, tools, retries):
        self.url, self.limit, self.prompt = url, limit, prompt
        self.tools, self.retries = tools, retries
        self.messages = [{"role": "user", "content": prompt}]
        self.heard = []  # the text so far, for when the call raises

    async def hear(self, items, text_of):
        if hasattr(items, "__aiter__"):
            async for item in items:
                self.heard.append(text_of(item) or "")
        else:
            for item in items:
                self.heard.append(text_of(item) or "")

    def offering(self, key, tools):
        return {key: tools} if self.tools else {}


def ask(name, url, limit=100, prompt=PROMPT, tools=(), retries=0, heard=None):
    call = Call(url, limit, prompt, tools, retries)
    call.heard = call.heard if heard is None else heard
    asyncio.run(WAYS[name](call))
    return "".join(call.heard)


async def result(value):
    return await value if inspect.isawaitable(value) else value


class closing:
    def __init__(self, client):
        self.client = client

    async def __aenter__(self):
        return self.client

    async def __aexit__(self, *error):
        await result((getattr(self.client, "aclose", None) or self.client.close)())


def openai_client(call, aio=False, azure=False, bedrock=False, aiohttp=False, legacy=False):
    import openai

    options = {"max_retries": call.retries}
    if azure:
        options |= {"azure_endpoint": call.url, "api_version": "2025-01-01", "api_key": KEY}
        return closing((openai.AsyncAzureOpenAI if aio else openai.AzureOpenAI)(**options))
    if bedrock:
        from openai.providers import bedrock

        options["provider"] = bedrock(
            base_url=call.url + "/v1",
            region=AWS["region"],
            access_key_id=AWS["key"],
            secret_access_key=AWS["secret"],
        )
    else:
        options |= {"base_url": call.url + "/v1", "api_key": KEY}
    if aiohttp:
        options["http_client"] = openai.DefaultAioHttpClient()
    if legacy:
        import httpx

        options["http_client"] = httpx.Client(verify=False)
    return closing((openai.AsyncOpenAI if aio else openai.OpenAI)(**options))


def chat_body(call, stream):
    tools = [{"type": "function", "function": {"name": name}} for name in call.tools]
    body = {"model": "house", "messages": call.messages, "max_completion_tokens": call.limit}
    return body | call.offering("tools", tools) | ({"stream": True} if stream else {})


@way(
    *("", "stream", "aio", "aio stream", "azure", "azure aio stream", "legacy stream"),
    *("bedrock", "bedrock aio stream", "aio aiohttp stream"),
)
async def chat(call, stream=False, **variant):
    async with openai_client(call, **variant) as client:
        reply = await result(client.chat.completions.create(**chat_body(call, stream)))
        if stream:
            await call.hear(reply, lambda chunk: chunk.choices[0].delta.content)
        else:
            await call.hear(reply.choices, lambda choice: choice.message.content)


@way("", "stream", "aio stream")
async def responses(call, stream=False, **variant):
    tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in call.tools]
    body = {"model": "house", "input": call.prompt, "max_output_tokens": call.limit}
    async with openai_client(call, **variant) as client:
        body |= call.offering("tools", tools)
        reply = await result(client.responses.create(**body, stream=stream))
        if stream:
            await call.hear(reply, lambda e: e.type == "response.output_text.delta" and e.delta)
        else:
            call.heard.append(reply.output_text)


def messages_body(call):
    tools = [{"name": name, "input_schema": SCHEMA} for name in call.tools]
    return {"messages": call.messages, "max_tokens": call.limit} | call.offering("tools", tools)


@way(
    *("", "stream", "aio", "aio stream", "vertex", "vertex aio stream"),
    *("bedrock", "bedrock stream", "bedrock aio stream"),
)
async def messages(call, stream=False, aio=False, bedrock=False, vertex=False):
    import anthropic

    kind, options = "Anthropic", {"api_key": KEY}
    if bedrock:
        kind = "AnthropicBedrock"
        options = {"aws_access_key": AWS["key"], "aws_secret_key": AWS["secret"]}
        options["aws_region"] = AWS["region"]
    if vertex:
        kind = "AnthropicVertex"
        options = {"access_token": "token", "project_id": "project", "region": "global"}
    client_type = getattr(anthropic, "Async" * aio + kind)
    options |= {"base_url": call.url, "max_retries": call.retries, "timeout": 60}
    async with closing(client_type(**options)) as client:
        body = messages_body(call) | {"model": CLAUDE if bedrock else "house", "stream": stream}
        reply = await result(client.messages.create(**body))
        if stream:
            await call.hear(reply, lambda e: getattr(getattr(e, "delta", None), "text", None))
        else:
            await call.hear(reply.content, lambda block: getattr(block, "text", None))


def google_client(call, httpx=False, vertex=False):
    from google import genai
    from google.oauth2.credentials import Credentials

    retry = {"attempts": call.retries + 1, "initial_delay": 0.001, "jitter": 0.001}
    options = {"base_url": call.url, "retry_options": retry}
    if httpx:
        import httpx2

        # The SDK does not close a client that it was given, so this one keeps no connection.
        limits = httpx2.Limits(max_keepalive_connections=0)
        options["httpx_async_client"] = httpx2.AsyncClient(verify=False, limits=limits)
    who = {"api_key": KEY}
    if vertex:
        who = {"vertexai": True, "project": "p", "location": "global"}
        who["credentials"] = Credentials("token")
    return genai.Client(**who, http_options=options)


@way("", "stream", "vertex", "aio", "aio stream", "aio httpx stream")
async def gemini(call, stream=False, aio=False, **variant):
    whole = google_client(call, **variant)
    tools = [{"function_declarations": [{"name": name} for name in call.tools]}]
    config = {"max_output_tokens": call.limit, "automatic_function_calling": {"disable": True}}
    config |= call.offering("tools", tools)
    async with closing(whole.aio if aio else whole) as client:
        create = client.models.generate_content_stream if stream else client.models.generate_content
        reply = await result(create(model="house", contents=call.prompt, config=config))
        await call.hear(reply if stream else [reply], lambda chunk: chunk.parts[0].text)


@way("", "aio stream")
async def interactions(call, stream=False, aio=False):
    whole = google_client(call)
    body = {"model": "house", "input": call.prompt, "stream": stream}
    body["generation_config"] = {"max_output_tokens": call.limit}
    async with closing(whole.aio if aio else whole) as client:
        reply = await result(client.interactions.create(**body))
        if stream:
            await call.hear(reply, lambda e: e.event_type == "step.delta" and e.delta.text)
        else:
            call.heard.append(reply.output_text)


@functools.cache
def _aws_session(aio):
    import aiobotocore.session
    import botocore.session

    return (aiobotocore if aio else botocore).session.get_session()


def bedrock_client(call, aio=False, service="bedrock-runtime"):
    from aiobotocore.config import AioConfig

    client = _aws_session(aio).create_client(
        service,
        endpoint_url=call.url,
        region_name=AWS["region"],
        aws_access_key_id=AWS["key"],
        aws_secret_access_key=AWS["secret"],
        config=AioConfig(retries={"max_attempts": call.retries}),
    )
    return client if aio else closing(client)


@way("", "stream", "aio", "aio stream")
async def converse(call, stream=False, aio=False):
    specs = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in call.tools]
    body = {"modelId": CLAUDE, "inferenceConfig": {"maxTokens": call.limit}}
    body["messages"] = [{"role": "user", "content": [{"text": call.prompt}]}]
    body |= call.offering("toolConfig", {"tools": specs})
    async with bedrock_client(call, aio) as client:
        if stream:
            async with closing((await result(client.converse_stream(**body)))["stream"]) as events:
                await call.hear(
                    events, lambda e: e.get("contentBlockDelta", {}).get("delta", {}).get("text")
                )
        else:
            reply = await result(client.converse(**body))
            await call.hear(reply["output"]["message"]["content"], lambda block: block.get("text"))


@way("", "file", "stream", "aio", "aio stream")
async def invoke(call, stream=False, aio=False, file=False):
    content = json.dumps(messages_body(call) | {"anthropic_version": "bedrock-2023-05-31"})
    body = {"modelId": CLAUDE, "body": io.BytesIO(content.encode()) if file else content}
    async with bedrock_client(call, aio) as client:
        if stream:
            reply = await result(client.invoke_model_with_response_stream(**body))
            async with closing(reply["body"]) as events:
                await call.hear(
                    events, lambda e: json.loads(e["chunk"]["bytes"]).get("delta", {}).get("text")
                )
        else:
            reply = await result(client.invoke_model(**body))
            async with closing(reply["body"]) as content:
                blocks = json.loads(await result(content.read()))["content"]
            await call.hear(blocks, lambda block: block.get("text"))


def _line_text(line):
    line = line.decode() if isinstance(line, bytes) else line
    if line.startswith("data: {"):
        return json.loads(line[5:])["choices"][0]["delta"].get("content")
    return line.startswith("{") and json.loads(line)["choices"][0]["message"]["content"]


@way("httpx", "httpx2 stream", "requests", "requests stream", "aiohttp", "aiohttp stream")
async def plain(call, stream=False, **library):
    [name] = library
    module = __import__(name)
    url, body = call.url + "/v1/chat/completions", chat_body(call, stream)
    if name == "aiohttp":
        async with module.ClientSession() as session, session.post(url, json=body) as response:
            response.raise_for_status()
            await call.hear(response.content, _line_text)
    elif name == "requests":
        with module.post(url, json=body, stream=stream) as response:
            response.raise_for_status()
            await call.hear(response.iter_lines(), _line_text)
    else:
        with module.stream("POST", url, json=body, verify=False) as response:
            response.raise_for_status()
            await call.hear(response.iter_lines(), _line_text)


STREAMS = [name for name in WAYS if name.endswith("stream")]
HELLO = {"model": "house", "messages": [{"role": "user", "content": PROMPT}], "max_tokens": 100}


def charges(run):
    """Output tokens, and whether they are an upper bound, for each call in the run's audit."""
    record = run.record()
    assert record["held"]["cost_nanos"] == 0
    return [
        (row["amounts"].get("output_tokens", 0), row.get("upper_bound", False))
        for row in record["audit"]
        if row["event"] in ("model_call", "corrected")
    ]
