"""Scopes as a member of W3C baggage."""

import base64
import json
import sys
import zlib
from collections.abc import Iterable
from urllib.parse import unquote

from outlay.errors import ConfigError
from outlay.protocol import MAX_MESSAGE_BYTES, Scope

MEMBER = "outlay.scope"
# OpenTelemetry drops a longer member, and servers commonly refuse a header of twice this.
MAX_MEMBER_BYTES = 4096


def member_for(scopes: Iterable[Scope]) -> str:
    packed = zlib.compress(json.dumps(list(scopes), separators=(",", ":")).encode())
    member = f"{MEMBER}={base64.urlsafe_b64encode(packed).decode().rstrip('=')}"
    if len(member) > MAX_MEMBER_BYTES:
        raise ConfigError(
            f"The open scopes take {len(member):,} bytes of baggage, and at most "
            f"{MAX_MEMBER_BYTES:,} can be sent. Give them fewer or shorter attributes."
        )
    return member


def scopes_in(value: str) -> tuple[Scope, ...]:
    try:
        packed = base64.urlsafe_b64decode(value + "==") if len(value) < MAX_MEMBER_BYTES else b""
        scopes = tuple(json.loads(zlib.decompressobj().decompress(packed, MAX_MESSAGE_BYTES)))
        if scopes and all(scope["kind"] and scope["id"] for scope in scopes):
            return scopes
    except (ValueError, TypeError, KeyError, RecursionError, zlib.error):
        pass
    raise ConfigError(f"The caller's baggage has a damaged {MEMBER} member.")


def with_member(headers: Iterable[str], member: str | None) -> str:
    """Join the headers, with this as Outlay's member. It goes first, as receivers drop the last."""
    members = (each.strip() for header in headers for each in header.split(","))
    others = [each for each in members if each.partition("=")[0].rstrip() != MEMBER]
    return ",".join(filter(None, [member, *others]))


def parse(header: str) -> dict[str, str]:
    pairs = (member.partition(";")[0].partition("=") for member in header.split(","))
    return {name.strip(): unquote(value.strip()) for name, equals, value in pairs if equals}


def in_context() -> dict[str, str]:
    """OpenTelemetry's baggage: what its instrumentation received, or the program set."""
    get_all = getattr(sys.modules.get("opentelemetry.baggage"), "get_all", None)
    return {name: str(value) for name, value in get_all().items()} if get_all else {}
