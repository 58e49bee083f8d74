"""`outlay run`: runs one command, guarded, as one run."""

import os
import secrets
import shlex
import shutil
import time
from contextlib import closing
from typing import Annotated, Any

import typer

from outlay import settings
from outlay.errors import ConfigError, OutlayError, SidecarUnavailable
from outlay.money import format_usd
from outlay.protocol import MAX_ID_LENGTH, Scope
from outlay_sidecar.cli import launch
from outlay_sidecar.cli.client import Sidecar, call, find_sidecar, open_client
from outlay_sidecar.cli.options import PolicyFlag, parse_usd, with_limit_flags
from outlay_sidecar.cli.output import say
from outlay_sidecar.reports import formatting

# Shells use these exit codes too.
_CANNOT_EXECUTE = 126
_NOT_FOUND = 127

_RETRY_SECONDS = 0.2
_ENDINGS = {
    "ok": "finished",
    "failed": "failed",
    "running": "is still running",
    "budget_exhausted": "was stopped by its budget",
    "awaiting_approval": "is waiting for approval",
}


@with_limit_flags
def run(
    *,
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments.")
    ],
    policy: PolicyFlag = None,
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Name the run, or resume it with its counts.")
    ] = None,
    limits: dict[str, int],
    unbounded_hold: Annotated[
        str | None,
        typer.Option(metavar="USD", help="What to hold for a call that has no worst case."),
    ] = None,
) -> None:
    """Run a command under a budget.

    The processes that it starts share the budget. Flags after COMMAND go to that program.
    """
    enclosing = settings.inherited_path()
    own = Scope(kind="run", id=_choose_id(run_id, enclosing), process=True, limits=limits)
    if unbounded_hold is not None:
        own["unbounded_hold_nanos"] = _parse_hold(unbounded_hold)
    scopes = [*enclosing, own]
    resource = {"service.name": launch.service_name(command)} | settings.resource()
    _require_program(command[0])
    launch.check_guard_loads(command)

    with (
        find_sidecar(policy, for_agents=True) as sidecar,
        closing(_RunRecord(sidecar, scopes, resource)) as record,
    ):
        boot = launch.boot_folder()
        own["limits"] = record.begin(limits)
        environment = launch.agent_environment(
            url=sidecar.url, scopes=scopes, service=resource["service.name"], boot=boot
        )
        sidecar.load_prices()
        with launch.signals_blocked():
            try:
                exit_code = launch.run_to_end(command, environment)
            except OSError as error:
                say(f"cannot run {command[0]}: {error.strerror}")
                exit_code = _CANNOT_EXECUTE
            record.end(succeeded=exit_code == 0)
    raise typer.Exit(exit_code)


def _choose_id(flag: str | None, enclosing: tuple[Scope, ...]) -> str:
    if flag is None:
        # Inside another run, OUTLAY_RUN_ID is the outer run's id.
        return ("" if enclosing else settings.variable("OUTLAY_RUN_ID")) or secrets.token_hex(6)
    if not 1 <= len(flag) <= MAX_ID_LENGTH or not flag.isprintable():
        raise ConfigError(f"--run-id: an id is 1 to {MAX_ID_LENGTH} printable characters")
    return flag


def _parse_hold(text: str) -> int:
    if not (nanos := parse_usd("--unbounded-hold", text)):
        raise ConfigError("--unbounded-hold: a hold of 0 would let such calls past every cap")
    return nanos


def _require_program(program: str) -> None:
    if shutil.which(program):
        return
    exists = shutil.which(program, os.F_OK) or shutil.which(f"./{program}", os.F_OK)
    cause = f"cannot run {program}: {'not an executable' if exists else 'command not found'}"
    if exists and program.endswith(".py"):
        say(cause, f"Try: python {program}")
    elif "=" in program:
        say(cause, "Set variables before `outlay run`.")
    elif " " in program:
        say(cause, "Give the program and its arguments as separate words, not in one string.")
    else:
        say(cause)
    raise typer.Exit(_CANNOT_EXECUTE if exists else _NOT_FOUND)


class _RunRecord:
    """Opens and closes the last of `scopes` at the sidecar, with only the agents' token."""

    def __init__(self, sidecar: Sidecar, scopes: list[Scope], resource: dict[str, str]) -> None:
        self._client = open_client(sidecar.url, sidecar.token, sidecar.timeout_s)
        self._timeout_s = sidecar.timeout_s
        self._context = {"scopes": scopes, "resource": resource}
        self._run_id = scopes[-1]["id"]
        self._service = resource["service.name"]

    def begin(self, limits: dict[str, int]) -> dict[str, int]:
        """Open the run, and return its limits: the lowest that it was ever opened with."""
        fail_open = settings.switch("OUTLAY_FAIL_OPEN")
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
        _report_kept_limits(self._run_id, limits, stored)
        if not self._ask("remaining", context=self._context)["remaining"]:
            _report_no_budget(self._ask("hello")["has_budgets"], self._service)
        return limits | stored

    def end(self, succeeded: bool) -> None:
        """Close the run and print its spend. This never raises, to keep the program's exit code."""
        try:
            run = self._ask("close", context=self._context, status="ok" if succeeded else "failed")
        except OutlayError as error:
            say(*f"no spend summary: {error}".splitlines())
            return
        if run:
            _report_spend(run)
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


def _report_kept_limits(run_id: str, asked: dict[str, int], stored: dict[str, int]) -> None:
    """A run that is opened again keeps the lower of its old and new limits."""
    kept = {name: cap for name, cap in stored.items() if cap < asked.get(name, cap)}
    if kept:
        say(
            f"run {run_id} keeps its lower limit: {formatting.limits(kept)}, plus any grants",
            f"To raise it, use: outlay grant {shlex.quote(run_id)}",
        )


def _report_no_budget(policy_has_budgets: bool, service: str) -> None:
    if policy_has_budgets:
        say(f"the policy enforces no budget on this run as a whole (service.name is {service}).")
    else:
        say(
            "no budget is set, so this run is only recorded.",
            "To set one, put --max-cost or --policy before the command.",
        )


def _report_spend(run: dict[str, Any]) -> None:
    lines = [f"run {run['id']} {_ENDINGS[run['status']]}. It has spent {_cost_and_cap(run)}."]
    if counts := formatting.amounts(run["spent"] | {"cost_nanos": 0, "turns": 0}):
        lines.append(counts)
    lines += formatting.caveats(run)
    say(*lines, f"Details: outlay show {shlex.quote(run['id'])}")
    # Under a nested `outlay run`, the program connects only to the inner run.
    if not run["connected"] and not run["children"]:
        say(
            "no guarded process connected, so nothing was limited or counted.",
            "Either the program made no model or tool call, or its calls were not guarded.",
            "Only Python is guarded, and not with -I, -E or -S, or with a cleared environment.",
        )


def _cost_and_cap(run: dict[str, Any]) -> str:
    enforced = [cap["limits"] for cap in run["caps"] if not cap["shadow"]]
    caps = [limits["max_cost_nanos"] for limits in enforced if "max_cost_nanos" in limits]
    cost = ("at most " if run["upper_bound"] else "") + format_usd(run["spent"]["cost_nanos"])
    return f"{cost} of {format_usd(min(caps))}" if caps else cost
