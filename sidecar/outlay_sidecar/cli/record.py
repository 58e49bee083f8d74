"""Opens and closes the run of `outlay run` at the sidecar, with only the agents' token."""

import time
from collections.abc import Callable
from typing import Any

from outlay import settings
from outlay.errors import OutlayError, SidecarUnavailable
from outlay_sidecar.cli import summary
from outlay_sidecar.cli.client import Sidecar, call, open_client
from outlay_sidecar.cli.output import say

_RETRY_SECONDS = 0.2


class RunRecord:
    """The run is the last of the context's scopes."""

    def __init__(self, sidecar: Sidecar, context: dict[str, Any]) -> None:
        self._client = open_client(sidecar.url, sidecar.token, sidecar.timeout_s)
        self._timeout_s = sidecar.timeout_s
        self._context = context

    def begin(self, limits: dict[str, int], tell: Callable[[Any], None]) -> dict[str, int] | None:
        """Open the run, and return its limits: the lowest that it was ever opened with.

        If the run may not begin, `tell` is given the refusal, and the answer is None.
        """
        fail_open = settings.switch("OUTLAY_FAIL_OPEN")
        try:
            decision = self._ask("open", context=self._context)
        except SidecarUnavailable as error:
            if not fail_open:
                raise
            say(*str(error).splitlines(), "Starting all the same, since OUTLAY_FAIL_OPEN is set.")
            return limits
        if decision["decision"] != "granted":
            message = decision.get("refusal", decision)["message"]
            tell({"outcome": decision["decision"], "message": message})
            return None
        stored: dict[str, int] = decision.get("limits", {})
        summary.report_kept_limits(self._context["scopes"][-1]["id"], limits, stored)
        if not self._ask("remaining", context=self._context)["remaining"]:
            service = self._context["resource"]["service.name"]
            summary.report_no_budget(self._ask("hello")["has_budgets"], service)
        return limits | stored

    def end(self, succeeded: bool, tell: Callable[[Any], None]) -> None:
        """Close the run and print its spend. This never raises, to keep the program's exit code.

        `tell` is given the first refusal, which may have come just before the end.
        """
        try:
            run = self._ask("close", context=self._context, status="ok" if succeeded else "failed")
            progress = self._ask("watch", context=self._context)
        except OutlayError as error:
            say(*f"no spend summary: {error}".splitlines())
            return
        tell(progress["first"])
        if run:
            summary.report_spend(run, progress["refusals"], progress["waits"])
        else:
            say("no spend summary: the store no longer has this run")

    def close(self) -> None:
        self._client.close()

    def _ask(self, op: str, **message: Any) -> Any:
        """Keep trying for as long as the guard would, which is OUTLAY_TIMEOUT."""
        deadline = time.monotonic() + self._timeout_s
        while True:
            try:
                return call(self._client, f"/v1/{op}", message)
            except SidecarUnavailable:
                if time.monotonic() + _RETRY_SECONDS > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)
