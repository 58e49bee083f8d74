"""`outlay run`: runs one command, guarded, as one run."""

import os
import secrets
import shutil
from contextlib import closing
from typing import Annotated, Any

import typer

from outlay import settings
from outlay.errors import ConfigError
from outlay.money import parse_decimal
from outlay.protocol import MAX_ID_LENGTH, Scope
from outlay_sidecar.cli import launch
from outlay_sidecar.cli.client import find_sidecar
from outlay_sidecar.cli.group import GroupJob
from outlay_sidecar.cli.job import Job
from outlay_sidecar.cli.options import PolicyFlag, parse_usd, with_limit_flags
from outlay_sidecar.cli.output import say
from outlay_sidecar.cli.record import RunRecord
from outlay_sidecar.cli.watcher import Kill, Watcher
from outlay_sidecar.schema.commands import shell_word
from outlay_sidecar.schema.flags import PolicyFlags

_KILLED = 79
# Shells use these exit codes too.
_CANNOT_EXECUTE = 126
_NOT_FOUND = 127


class _LaunchedRun(Scope):
    launch: dict[str, object]  # a Launch of `schema/messages.py`, which the guard only passes on


def _tools_flag(effect: str) -> Any:
    return typer.Option(metavar="NAME", help=f"Class a tool or a glob as {effect}. Repeatable.")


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
    kill_after: Annotated[
        str | None,
        typer.Option(metavar="SECONDS", help="End the command this long after its budget does."),
    ] = None,
    unbounded_hold: Annotated[
        str | None,
        typer.Option(metavar="USD", help="What to hold for a call that has no worst case."),
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option(metavar="YAML", help="Prices or sizes, as in '{my-model: {like: gpt-4o}}'."),
    ] = None,
    read_tool: Annotated[list[str] | None, _tools_flag("read")] = None,
    write_tool: Annotated[list[str] | None, _tools_flag("write")] = None,
    destructive_tool: Annotated[list[str] | None, _tools_flag("destructive")] = None,
    max_wait_ms: Annotated[
        str | None, typer.Option(metavar="N", help="How long a call may wait for room.")
    ] = None,
    approvals: Annotated[
        bool, typer.Option("--approvals", help="Let the agent ask for more tool calls.")
    ] = False,
) -> None:
    """Run a command under a budget.

    The processes that it starts share the budget. Flags after COMMAND go to that program.
    """
    enclosing = settings.inherited_path()
    own = _own_scope(run_id, enclosing, limits)
    if unbounded_hold is not None:
        own["unbounded_hold_nanos"] = _parse_hold(unbounded_hold)
    kill = None if kill_after is None else Kill(_parse_seconds(kill_after), GroupJob())
    flags = PolicyFlags(
        models=models or [],
        tools={
            "read": read_tool or [],
            "write": write_tool or [],
            "destructive": destructive_tool or [],
        },
        max_wait_ms=max_wait_ms,
        approvals=approvals,
    )
    scopes: list[Scope] = [*enclosing, own]
    resource = {"service.name": launch.service_name(command)} | settings.resource()
    context = {"scopes": scopes, "resource": resource}
    _require_program(command[0])
    launch.check_guard_loads(command)

    with (
        find_sidecar(policy, flags, for_agents=True) as sidecar,
        closing(RunRecord(sidecar, context)) as record,
        launch.printed_folder() as printed,
    ):
        boot, watcher = launch.boot_folder(), Watcher(sidecar, context, printed, kill)
        if (kept := record.begin(limits, watcher.tell)) is None:
            raise typer.Exit(1)
        own["limits"] = kept
        environment = launch.agent_environment(
            url=sidecar.url,
            scopes=scopes,
            service=resource["service.name"],
            boot=boot,
            printed=printed,
        )
        sidecar.load_prices()
        job = kill.job if kill else Job()
        with job.signals_blocked():
            with watcher.watching():
                exit_code = _run_to_end(job, command, environment)
            if kill and kill.job.was_ended:
                say(f"ended the command, since its run was exhausted (--kill-after {kill_after}).")
                exit_code = _KILLED
            record.end(exit_code == 0, watcher.tell)
    raise typer.Exit(exit_code)


def _run_to_end(job: Job, command: list[str], environment: dict[str, str]) -> int:
    try:
        return job.run(command, environment)
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        return _CANNOT_EXECUTE


def _own_scope(flag: str | None, enclosing: tuple[Scope, ...], limits: dict[str, int]) -> Scope:
    if flag is not None and not (1 <= len(flag) <= MAX_ID_LENGTH and flag.isprintable()):
        raise ConfigError(f"--run-id: an id is 1 to {MAX_ID_LENGTH} printable characters")
    # Inside another run, OUTLAY_RUN_ID is the outer run's id.
    name = flag or ("" if enclosing else settings.variable("OUTLAY_RUN_ID"))
    return _LaunchedRun(
        kind="run",
        id=name or secrets.token_hex(6),
        process=True,
        limits=limits,
        launch={"id": secrets.token_hex(8), "named": bool(name)},
    )


def _parse_hold(text: str) -> int:
    if not (nanos := parse_usd("--unbounded-hold", text)):
        raise ConfigError("--unbounded-hold: a hold of 0 would let such calls past every cap")
    return nanos


def _parse_seconds(text: str) -> float:
    if (seconds := parse_decimal(text)) is None:
        raise ConfigError(
            f"--kill-after: {text[:60]!r} is not a number of seconds, like 0, 2.5 or 30"
        )
    return float(seconds)


def _require_program(program: str) -> None:
    if shutil.which(program):
        return
    exists = shutil.which(program, os.F_OK) or shutil.which(f"./{program}", os.F_OK)
    cause = f"cannot run {program}: {'not an executable' if exists else 'command not found'}"
    if exists and program.endswith(".py"):
        say(cause, f"Give `outlay run` the command `python {shell_word(program)}` in its place.")
    elif "=" in program:
        say(cause, "Set variables before `outlay run`.")
    elif " " in program:
        say(cause, "Give the program and its arguments as separate words, not in one string.")
    else:
        say(cause)
    raise typer.Exit(_CANNOT_EXECUTE if exists else _NOT_FOUND)
