"""Keeps Outlay's own baggage members from model providers."""

import sys
from collections.abc import MutableMapping
from typing import Any

PREFIX = "outlay"


def strip(headers: MutableMapping[str, Any]) -> None:
    """Take them out of the header, where an instrumentor further up has put them."""
    header = headers["baggage"] if "baggage" in headers else None  # noqa: SIM401 - `get` is slow
    if not isinstance(header, str) or PREFIX not in header:
        return
    kept = [member for member in header.split(",") if not member.lstrip().startswith(PREFIX)]
    if kept:
        headers["baggage"] = ",".join(kept).lstrip()
    else:
        del headers["baggage"]


def hide() -> Any:
    """Take them out of the context, where an instrumentor further down would find them."""
    api = sys.modules.get("opentelemetry.baggage")
    if api is None or not hasattr(api, "remove_baggage"):
        return None
    cleaned = None
    for name in api.get_all():
        if name.startswith(PREFIX):
            cleaned = api.remove_baggage(name, cleaned)
    if cleaned is None:
        return None
    from opentelemetry.context import attach

    return attach(cleaned)


def restore(token: Any) -> None:
    if token is not None:
        from opentelemetry.context import detach

        detach(token)
