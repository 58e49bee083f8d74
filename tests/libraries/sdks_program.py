"""Asks for a reply through each SDK that has no hook of its own."""

from functools import cache
from importlib import import_module

from playing import URL, play

TOOL = {
    "type": "function",
    "function": {
        "name": "send_email",
        "description": "Send an email.",
        "parameters": {"type": "object", "properties": {}},
    },
}
# The package, its blocking client, and what that takes. `Async` goes before the name for the other.
CLIENTS = {
    "ai21": ("ai21", "AI21Client", {"api_host": URL + "/v1", "num_retries": 2}),
    "cerebras": ("cerebras.cloud.sdk", "Cerebras", {"base_url": URL, "warm_tcp_connection": False}),
    "fireworks": ("fireworks", "Fireworks", {"base_url": URL}),
    "groq": ("groq", "Groq", {"base_url": URL}),
    "huggingface": ("huggingface_hub", "InferenceClient", {"base_url": URL}),
    "perplexity": ("perplexity", "Perplexity", {"base_url": URL}),
    "portkey": ("portkey_ai", "Portkey", {"base_url": URL + "/v1"}),
    "together": ("together", "Together", {"base_url": URL + "/v1"}),
    "writer": ("writerai", "Writer", {"base_url": URL}),
}


@cache
def client_of(sdk, is_async):
    package, name, options = CLIENTS[sdk]
    return getattr(import_module(package), "Async" * is_async + name)(api_key="test", **options)


def start(prompt, sdk, is_async, stream):
    messages = [{"role": "user", "content": prompt}]
    asked = {"model": "house", "max_tokens": 4000, "stream": stream}
    chat = asked | {"messages": messages, "tools": [TOOL]}
    match sdk:
        case "ai21":
            from ai21.models.chat import ChatMessage

            chat["messages"] = [ChatMessage(**messages[0])]
        case "azure":
            from azure.core.credentials import AzureKeyCredential

            module = import_module("azure.ai.inference" + ".aio" * is_async)
            return module.ChatCompletionsClient(URL, AzureKeyCredential("test")).complete(**chat)
        case "mistral":
            from mistralai.client import Mistral
            from mistralai.client.utils import BackoffStrategy, RetryConfig

            retries = RetryConfig("backoff", BackoffStrategy(1, 1, 1, 100), True)
            api = Mistral(api_key="test", server_url=URL, retry_config=retries).chat
            return getattr(api, ("stream" if stream else "complete") + "_async" * is_async)(**chat)
        case "openrouter":
            from openrouter import OpenRouter

            api = OpenRouter(api_key="test", server_url=URL + "/v1").chat
            return getattr(api, "send" + "_async" * is_async)(**chat)
        case "portkey-prompt":
            create = client_of("portkey", is_async).prompts.completions.create
            return create(prompt_id="saved", prompt=prompt, **asked)
        case "writer":
            return client_of(sdk, is_async).completions.create(prompt=prompt, **asked)
        case "langchain-groq" | "langchain-mistralai":
            name = "ChatGroq" if sdk == "langchain-groq" else "ChatMistralAI"
            kind = getattr(import_module(sdk.replace("-", "_")), name)
            model = kind(model="house", api_key="test", base_url=URL, max_tokens=4000)
            method = "a" * is_async + ("stream" if stream else "invoke")
            return getattr(model.bind_tools([TOOL]), method)(prompt)
    return client_of(sdk, is_async).chat.completions.create(**chat)


def blocking(prompt, sdk, stream):
    reply = start(prompt, sdk, False, stream)
    return bool(list(reply) if stream else reply)


async def awaiting(prompt, sdk, stream):
    reply = start(prompt, sdk, True, stream)
    reply = reply if hasattr(reply, "__aiter__") else await reply
    return bool([chunk async for chunk in reply] if stream else reply)


def other_endpoint(prompt):
    """OpenAI's own SDK would be refused a batch under a limit."""
    return client_of("groq", False).post("/batches", cast_to=object, body={})


play(globals())
