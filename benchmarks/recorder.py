"""Puts scopes and requests in the ledger, through the HTTP API, for commands to be timed on."""

import os
from typing import Any

import httpx2

from benchmarks.rig import RESOURCE, Server

_DEMAND = {"provider": "openai", "model": "gpt-4o", "input_tokens": 100, "output_limit": 1000}
_USAGE = {"input_tokens": 20, "output_tokens": 1000}


class Recorder:
    def __init__(self, sidecar: Server) -> None:
        self._client = httpx2.Client(base_url=f"{sidecar.url}/v1")

    def record(self, scopes: list[dict[str, Any]]) -> None:
        """Open the innermost scope, make one model call in it, and close it."""
        context, call_id = {"resource": RESOURCE, "scopes": scopes}, os.urandom(12).hex()
        self._send("open", context=context)
        self._send("reserve", id=call_id, context=context, demand=_DEMAND)
        assert self._send("settle", id=call_id, usage=_USAGE)["state"] == "settled"
        self._send("close", context=context, report=False)

    def request_approval(self) -> str:
        """The id of a new run's pending request."""
        name = os.urandom(12).hex()
        context = {"resource": RESOURCE, "scopes": [{"kind": "run", "id": name}]}
        request = {"effect": "write", "amount": 1, "reason": "benchmark"}
        return str(self._send("request_budget", id=name, context=context, **request)["id"])

    def read(self, run_id: str) -> Any:
        return self._client.get(f"runs/{run_id}").raise_for_status().json()

    def _send(self, op: str, **body: object) -> Any:
        return self._client.post(op, json=body).raise_for_status().json()
