"""Opens and closes the run of `outlay run`, as patiently as the guard would."""

import time
from typing import Any

from outlay.errors import OutlayError, SidecarUnavailable
from outlay.protocol import ScopeSpec
from outlay.settings import switch
from outlay_sidecar.cli import summary
from outlay_sidecar.cli.client import Sidecar, call, open_client
from outlay_sidecar.cli.output import say

_RETRY_SECONDS = 0.2


class RunRecord:
    """The record of the last of `scopes`. It needs only the agents' token."""

    def __init__(self, sidecar: Sidecar, scopes: list[ScopeSpec], resource: dict[str, str]) -> None:
        self._client = open_client(sidecar.url, sidecar.token, sidecar.timeout_s)
        self._timeout_s = sidecar.timeout_s
        self._context = {"scopes": scopes, "resource": resource}
        self._run_id = scopes[-1]["id"]
        self._service = resource["service.name"]

    def begin(self, limits: dict[str, int]) -> dict[str, int]:
        """Gives the limits that hold: the lowest that the run was ever opened with."""
        fail_open = switch("OUTLAY_FAIL_OPEN")
        try:
            decision = self._ask("open", context=self._context)
        except SidecarUnavailable as error:
            if not fail_open:
                raise
            say(*str(error).splitlines(), "Starting all the same, since OUTLAY_FAIL_OPEN is set.")
            return limits
        if decision["decision"] != "granted":
            raise OutlayError(decision.get("refusal", decision)["message"])
        stored: dict[str, int] = decision.get("limits", {})
        summary.report_kept_limits(self._run_id, limits, stored)
        if not self._ask("remaining", context=self._context)["remaining"]:
            summary.report_no_budget(self._ask("hello")["has_budgets"], self._service)
        return limits | stored

    def end(self, succeeded: bool) -> None:
        """Raises nothing, so that the exit code stays the program's."""
        try:
            run = self._ask("close", context=self._context, status="ok" if succeeded else "failed")
        except OutlayError as error:
            say(*f"no spend summary: {error}".splitlines())
            return
        if run:
            summary.report_spend(run)
        else:
            say("no spend summary: the store no longer has this run")

    def close(self) -> None:
        self._client.close()

    def _ask(self, op: str, **message: Any) -> Any:
        deadline = time.monotonic() + self._timeout_s
        while True:
            try:
                return call(self._client, f"/v1/{op}", message)
            except SidecarUnavailable:
                if time.monotonic() + _RETRY_SECONDS > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)
