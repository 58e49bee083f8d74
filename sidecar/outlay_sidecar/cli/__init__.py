"""The `outlay` command."""

import atexit
import gc
import io
import sys

import typer

from outlay import hooks
from outlay.errors import ConfigError, OutlayError
from outlay.hooks.imports import load
from outlay_sidecar.cli.output import say

COMMANDS = {
    "run": "outlay_sidecar.cli.run:run",
    "serve": "outlay_sidecar.cli.serve:serve",
    "check": "outlay_sidecar.cli.check:check",
    "runs": "outlay_sidecar.cli.runs:runs",
    "show": "outlay_sidecar.cli.runs:show",
    "budgets": "outlay_sidecar.cli.budgets:budgets",
    "grant": "outlay_sidecar.cli.budgets:grant",
    "approvals": "outlay_sidecar.cli.approvals:approvals",
    "approve": "outlay_sidecar.cli.approvals:approve",
    "deny": "outlay_sidecar.cli.approvals:deny",
    "calibrate": "outlay_sidecar.cli.calibrate:calibrate",
    "payload": "outlay_sidecar.cli.payload:payload",
    "webhook": "outlay_sidecar.cli.kubernetes:webhook",
}
# Only the containers that the webhook adds to a pod run these, so the help leaves them out.
HIDDEN_COMMANDS = {
    "pod-setup": "outlay_sidecar.cli.kubernetes:pod_setup",
    "pod-sidecar": "outlay_sidecar.cli.kubernetes:pod_sidecar",
}


def main() -> None:
    # OUTLAY_URL turns the guard on in every Python process, but this one is not an agent.
    hooks.deactivate()
    # Imports make many objects and little garbage, so collections only slow the start and exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    execute(sys.argv[1:])


def execute(arguments: list[str]) -> None:
    """Carry out a command line, and exit."""
    # Load only the command that was named. Help, and a misspelt name, need them all.
    known = COMMANDS | HIDDEN_COMMANDS
    names = arguments[:1] if arguments and arguments[0] in known else COMMANDS
    app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)
    app.callback(context_settings={"help_option_names": ["-h", "--help"]})(_outlay)
    for name in names:
        # Whatever follows the program that `run` starts belongs to that program.
        settings = {"allow_interspersed_args": name != "run"}
        app.command(name, context_settings=settings)(load(known[name]))
    try:
        typer.main.get_command(app).main(arguments, prog_name="outlay")
    except OutlayError as error:
        say(*str(error).splitlines())
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except OSError as error:
        say(f"cannot use {error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("outlay", version("outlay"))
        raise typer.Exit


def _outlay(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Hard budgets for AI agents."""
