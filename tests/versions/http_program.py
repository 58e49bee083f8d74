"""Calls a model in each of the ways that its arguments name, and prints how each call ended.

It runs on old releases of every library, in environments that do not have Outlay.
"""

import asyncio
import contextlib
import json
import os
import sys

URL = os.environ["ANTHROPIC_BASE_URL"]
CHAT = URL + "/v1/chat/completions"
HELLO = {"model": "house", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 7}
AWS = {"endpoint_url": URL, "region_name": "us-east-1"}
AWS |= {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
CONVERSE = {
    "modelId": "anthropic.claude-house",
    "messages": [{"role": "user", "content": [{"text": "Hi"}]}],
    "inferenceConfig": {"maxTokens": 7},
}


def by_httpx(url=CHAT, body=HELLO, package="httpx"):
    async def stream():
        async with httpx.AsyncClient() as client:
            return await client.post(url, json=body | {"stream": True})

    httpx = __import__(package)
    return httpx.post(url, json=body), asyncio.run(stream())


def by_httpx2():
    by_httpx(package="httpx2")


def by_requests(url=CHAT, body=HELLO):
    import requests

    requests.post(url, json=body)
    requests.post(url, json=body | {"stream": True})


def by_urllib3(url=CHAT, body=HELLO):
    import urllib3

    for sent in (body, body | {"stream": True}):
        urllib3.PoolManager().request("POST", url, body=json.dumps(sent))


async def by_aiohttp(url=CHAT, body=HELLO):
    import aiohttp

    async with aiohttp.ClientSession() as session:
        for sent in (body, body | {"stream": True}):
            async with session.post(url, json=sent) as response:
                await response.read()


def by_websockets():
    from websockets.sync.client import connect

    connect(URL.replace("http", "ws") + "/v1/realtime?model=house").close()


def by_openai():
    import openai

    create = openai.OpenAI().chat.completions.create
    return create(**HELLO), list(create(**HELLO, stream=True))


def by_anthropic():
    import anthropic

    create = anthropic.Anthropic().messages.create
    return create(**HELLO), list(create(**HELLO, stream=True))


def by_google():
    from google import genai

    client = genai.Client(api_key="test", http_options={"base_url": URL})
    asked = {"model": "house", "contents": "Hi", "config": {"max_output_tokens": 7}}
    client.models.generate_content(**asked)
    list(client.models.generate_content_stream(**asked))


def by_botocore():
    import botocore.session

    client = botocore.session.get_session().create_client("bedrock-runtime", **AWS)
    return client.converse(**CONVERSE), list(client.converse_stream(**CONVERSE)["stream"])


async def by_aiobotocore():
    import aiobotocore.session

    async with aiobotocore.session.get_session().create_client("bedrock-runtime", **AWS) as client:
        await client.converse(**CONVERSE)
        return [event async for event in (await client.converse_stream(**CONVERSE))["stream"]]


async def by_others():
    """Traffic that is no model call, some of it on a path that a provider has too."""
    import botocore.parsers
    import botocore.session

    for url, body in ((URL + "/orders", HELLO), (URL + "/v1/messages", {"to": "Ann"})):
        await asyncio.to_thread(by_httpx, url, body)
        by_requests(url, body)
        by_urllib3(url, body)
        await by_aiohttp(url, body)
    s3 = botocore.session.get_session().create_client("s3", **AWS)
    with contextlib.suppress(botocore.parsers.ResponseParserError):  # the provider is not S3
        s3.create_multipart_upload(Bucket="b", Key="k")


for way in sys.argv[1:]:
    try:
        if asyncio.iscoroutine(result := globals()[f"by_{way}"]()):
            asyncio.run(result)
        print(way, "ok")
    except Exception as error:
        print(way, type(error).__name__, error)
