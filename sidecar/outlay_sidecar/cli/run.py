"""`outlay run`: one command, guarded, as one run."""

import os
import secrets
import shutil
from contextlib import closing
from typing import Annotated

import typer

from outlay import settings
from outlay.errors import ConfigError
from outlay.protocol import MAX_ID_LENGTH, ScopeSpec
from outlay_sidecar.cli.client import find_sidecar
from outlay_sidecar.cli.launch.command import check_guard_loads, service_name
from outlay_sidecar.cli.launch.environment import agent_environment
from outlay_sidecar.cli.launch.process import run_to_end, signals_held
from outlay_sidecar.cli.options import PolicyFlag, parse_usd, with_limit_flags
from outlay_sidecar.cli.output import say
from outlay_sidecar.cli.run_record import RunRecord

# As in a shell.
_CANNOT_EXECUTE = 126
_NOT_FOUND = 127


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
    from outlay_sidecar.launch.payload import boot_folder

    enclosing = settings.inherited_path()
    own = ScopeSpec(kind="run", id=_choose_id(run_id, enclosing), process=True, limits=limits)
    if unbounded_hold is not None:
        own["unbounded_hold_nanos"] = _parse_hold(unbounded_hold)
    scopes = [*enclosing, own]
    resource = {"service.name": service_name(command)} | settings.resource()
    _require_program(command[0])
    check_guard_loads(command)

    with (
        find_sidecar(policy, for_agents=True) as sidecar,
        closing(RunRecord(sidecar, scopes, resource)) as record,
    ):
        boot, service = boot_folder(), resource["service.name"]
        own["limits"] = record.begin(limits)
        environment = agent_environment(url=sidecar.url, scopes=scopes, service=service, boot=boot)
        sidecar.warm()
        with signals_held():
            try:
                exit_code = run_to_end(command, environment)
            except OSError as error:
                say(f"cannot run {command[0]}: {error.strerror}")
                exit_code = _CANNOT_EXECUTE
            record.end(succeeded=exit_code == 0)
    raise typer.Exit(exit_code)


def _choose_id(flag: str | None, enclosing: tuple[ScopeSpec, ...]) -> str:
    if flag is None:
        # Inside another run, the variable names that one.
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
