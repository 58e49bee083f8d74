"""The sidecar behind `outlay.testing`. It calls no webhook, and answers requests for budget itself.

It reads its settings as one line of JSON, prints its port, and serves until its input is closed.
The tool of each refused call goes in a file, since the audit trail keeps no order among repeats.
"""

import asyncio
import json
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import uvloop
from msgspec import Struct

from outlay.errors import ConfigError
from outlay_sidecar.embedded.store import embedded_store
from outlay_sidecar.policy import PolicySource, parse_policy
from outlay_sidecar.policy.model import Policy
from outlay_sidecar.schema.messages import Approval, Message, Rejected
from outlay_sidecar.schema.views import Verdict
from outlay_sidecar.server import Options, running
from outlay_sidecar.service import approvals
from outlay_sidecar.service.core import RefusalReport

_POLL_S = 0.05
_VERDICT = Verdict(who="rehearsal")


class _RefusedTools:
    """The service's observer. A rehearsal exports no telemetry."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def refused(self, report: RefusalReport) -> None:
        if report.tool and report.outcome == "exhausted":
            with self._path.open("a") as file:
                print(json.dumps(report.tool), file=file)

    def answered(self, message: Message, reply: Struct, seconds: float) -> None:
        pass

    def approval_changed(self, approval: Approval) -> None:
        pass


async def _serve(options: Options, status: str, refused: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        async with running(options, listener) as service:
            service.observer = _RefusedTools(refused)
            print(json.dumps({"port": port}), flush=True)
            closed = asyncio.create_task(asyncio.to_thread(sys.stdin.read))
            while not closed.done():
                for request in await service.ledger.reader.pending_approvals():
                    with suppress(Rejected):  # it timed out first
                        await approvals.decide(service, request.id, status, _VERDICT)
                await asyncio.wait([closed], timeout=_POLL_S)


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    try:
        policy = (
            parse_policy(settings["policy"], settings["origin"]) if settings["policy"] else Policy()
        )
        if policy.approvals:
            policy = replace(policy, approvals=replace(policy.approvals, webhook=None))
        with embedded_store() as store_url:
            options = Options(store_url, PolicySource.of(policy), None, settings["token"], False)
            status = "approved" if settings["approve"] else "denied"
            uvloop.run(_serve(options, status, Path(settings["refused"])))
    except ConfigError as error:
        print(json.dumps({"error": str(error)}), flush=True)


if __name__ == "__main__":
    main()
