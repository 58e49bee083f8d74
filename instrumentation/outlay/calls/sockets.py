"""Realtime sockets. Each is one call with no worst case, which lasts until the socket closes."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qs

from outlay.calls.call import MEMORY, Call
from outlay.calls.framing import json_object
from outlay.formats.base import Request
from outlay.formats.unbounded import Socket
from outlay.modes import Mode

OPENAI_PATH = re.compile(
    r"/(?P<name>realtime|responses|live(?=/sessions))(/translations|/sessions.*)?$"
)
OPENAI_HOSTS = ("api.openai.com", ".azure.com")
GOOGLE_HOSTS = ("generativelanguage.googleapis.com", "aiplatform.googleapis.com")


async def begin(
    mode: Mode, host: str, path: str, query: str, headers: Mapping[str, str]
) -> Call | None:
    """Reserve for a socket that is about to open, unless it leads to no model."""
    asked = parse_qs(query)
    model = next(iter(asked.get("model") or asked.get("deployment") or ()), "")
    if found := _recognise(host, path, model, headers):
        provider, name = found
        request = Request(provider, "GET", host, path, {"model": model}, MEMORY, headers)
        call, _ = await Call.begin(mode, request, Socket(f"a {name} socket"))
        return call
    return None


def _recognise(
    host: str, path: str, model: str, headers: Mapping[str, str]
) -> tuple[str, str] | None:
    """The provider, and the kind of socket. Other services have a `/realtime` too."""
    by_google_sdk = "google-genai-sdk" in headers.get("x-goog-api-client", "")
    if by_google_sdk or "BidiGenerate" in path or host.endswith(GOOGLE_HOSTS):
        return "google", "live"
    by_openai_sdk = "/Python " in headers.get("user-agent", "") or "x-stainless-lang" in headers
    if (found := OPENAI_PATH.search(path)) and (
        by_openai_sdk or model or host.endswith(OPENAI_HOSTS)
    ):
        return "azure" if "/openai/" in path else "openai", found["name"]
    return None


def receive(call: Call, message: bytes) -> None:
    if any(marker in message for marker in call.reply.markers) and (event := json_object(message)):
        call.reply.read_event(event)
