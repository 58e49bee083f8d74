"""Requests to each endpoint, put through their formats with no SDK or network."""

import msgspec

from outlay.formats import routes
from outlay.formats.base import Request
from outlay.formats.memory import Memory
from outlay_sidecar.policy import parse_policy
from outlay_sidecar.pricing import Catalog
from outlay_sidecar.schema import billing

CLAUDE_ON_AWS = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
# The provider, the path and the model that is used unless a test names another.
ENDPOINTS = {
    "chat": ("openai", "/v1/chat/completions", "gpt-4o"),
    "responses": ("openai", "/v1/responses", "gpt-5"),
    "compact": ("openai", "/v1/responses/compact", "gpt-5"),
    "decisions": ("openai", "/v1/decisions", "gpt-5"),
    "completions": ("openai", "/v1/completions", "gpt-3.5-turbo-instruct"),
    "embeddings": ("openai", "/v1/embeddings", "text-embedding-3-small"),
    "images": ("openai", "/v1/images/generations", "gpt-image-1"),
    "edits": ("openai", "/v1/images/edits", "gpt-image-1"),
    "speech": ("openai", "/v1/audio/speech", "tts-1"),
    "transcription": ("openai", "/v1/audio/transcriptions", "whisper-1"),
    "messages": ("anthropic", "/v1/messages", "claude-sonnet-4-5"),
    "gemini": ("google", "/v1beta/models/{}:generateContent", "gemini-2.5-flash"),
    "embed": ("google", "/v1beta/models/{}:batchEmbedContents", "gemini-embedding-001"),
    "predict": ("google", "/v1beta/models/{}:predict", "imagen-4.0-generate-001"),
    "interactions": ("google", "/v1beta/interactions", "gemini-2.5-flash"),
    "converse": ("aws", "/model/{}/converse", CLAUDE_ON_AWS),
    "invoke": ("aws", "/model/{}/invoke", CLAUDE_ON_AWS),
}
HOSTS = {
    "openai": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "google": "generativelanguage.googleapis.com",
    "aws": "bedrock-runtime.us-east-1.amazonaws.com",
}
POLICY = """
models:
  dall-e-3: {usd_per_unit: {images: 0.12}}
  imagen-4.0-generate-001: {usd_per_unit: {images: 0.04}}
"""
CATALOG = Catalog(parse_policy(POLICY).models)
MEMORY = Memory()  # shared by the exchanges of one test


class Exchange:
    """Everything that it hands out has passed the sidecar's own checks."""

    def __init__(self, endpoint, body, *, model=None, host=None, path=None, memory=MEMORY, **more):
        provider, usual_path, usual_model = ENDPOINTS[endpoint]
        model = model or usual_model
        if "{}" not in usual_path:
            body = {"model": model} | body
        path = path or usual_path.format(model)
        self.request = Request(
            provider, "POST", host or HOSTS[provider], path, body, memory, **more
        )
        self.format = routes.find(self.request)
        self.demand = self.format.demand(self.request)
        self._checked_demand = msgspec.convert(self.demand, billing.Demand)
        self.reply = self.format.reply(self.request)
        self.calls = []

    @property
    def bound(self):
        return None if self.demand.get("hidden_input") else self.demand["input_tokens"]

    @property
    def offered_tools(self):
        return self.format.offered_tools(self.request)

    @property
    def forced_tool(self):
        return self.format.forced_tool(self.request)

    @property
    def usage(self):
        msgspec.convert(self.reply.usage, billing.Usage | None)
        return self.reply.usage

    @property
    def quote(self):
        return CATALOG.quote(self._checked_demand)

    @property
    def bill(self):
        return self.quote.bill(msgspec.convert(self.reply.usage, billing.Usage))

    def answer(self, body):
        self.calls += self.reply.read(body)
        return self

    def stream(self, *events):
        """Like the guard, it skips events that have no marker."""
        markers = (self.reply.markers or (b"",)) + self.reply.tool_markers
        for event in events:
            if any(marker in msgspec.json.encode(event) for marker in markers):
                self.calls += self.reply.read_event(event)
        return self

    def billed(self, tokens, output=10, **reply):
        """Answer with usage that every conversational format can read."""
        usage = {"prompt_tokens": tokens, "completion_tokens": output}
        usage |= {"input_tokens": tokens, "output_tokens": output}
        usage |= {"inputTokens": tokens, "outputTokens": output}
        usage |= {"total_input_tokens": tokens, "total_output_tokens": output}
        self.answer({"usage": usage, "usageMetadata": {"promptTokenCount": tokens}} | reply)
        assert self.usage["input_tokens"] == tokens
        return self

    def limited(self, tokens):
        return self.format.with_output_limit(self.request.body, tokens, self.request)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def conversation(endpoint, *turns):
    """The body for turns of plain text, the user's first."""
    roles = ("user", "model" if endpoint == "gemini" else "assistant")
    turns = [(roles[index % 2], words) for index, words in enumerate(turns)]
    match endpoint:
        case "gemini":
            return {"contents": [{"role": r, "parts": [{"text": words}]} for r, words in turns]}
        case "converse":
            return {"messages": [{"role": r, "content": [{"text": words}]} for r, words in turns]}
    items = [{"role": role, "content": words} for role, words in turns]
    if endpoint == "invoke":
        return {"anthropic_version": "bedrock-2023-05-31", "messages": items}
    return {"input" if endpoint in ("responses", "interactions") else "messages": items}


CONVERSATIONAL = ("chat", "responses", "messages", "gemini", "interactions", "converse", "invoke")
