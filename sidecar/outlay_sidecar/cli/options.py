"""Flags that several commands share, and their parsing."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from outlay.errors import ConfigError
from outlay.limits import LIMIT_KEYS
from outlay.money import usd_to_nanos
from outlay.protocol import LARGEST_AMOUNT
from outlay.settings import variable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PolicyFlag = Annotated[
    Path | None,
    typer.Option("--policy", metavar="FILE", help="The policy file. [default: OUTLAY_POLICY]"),
]
WhoFlag = Annotated[
    str | None,
    typer.Option("--who", metavar="NAME", help="For the audit trail. [default: your login name]"),
]

_LIMIT_HELP = {
    "max_cost": "Cost, in US dollars.",
    "max_cost_nanos": "Cost, in billionths of a dollar.",
    "max_model_requests": "Requests to a model, retries included.",
    "max_input_tokens": "Input tokens, cached ones included.",
    "max_output_tokens": "Output tokens, reasoning included.",
    "max_turns": "Inputs that the agent answers.",
    "max_wall_ms": "Milliseconds since the run began.",
    "max_writes": "Calls to tools that write.",
    "max_destructive": "Calls to destructive tools.",
}


def policy_path(flag: Path | None) -> Path | None:
    from_variable = variable("OUTLAY_POLICY")
    return flag or (Path(from_variable) if from_variable else None)


def login_name() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise ConfigError("this account has no login name: give --who") from None


def parse_usd(flag: str, text: str) -> int:
    try:
        return usd_to_nanos(text)
    except ConfigError as error:
        raise ConfigError(f"{flag}: {error}") from None


def with_limit_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command every `--max-…` flag. It receives them as `limits`, by limit name."""

    def with_limits(**arguments: Any) -> None:
        given = {name: arguments.pop(name) or [] for name in LIMIT_KEYS}
        command(limits=_parse_limits(given), **arguments)

    # Typer finds a command's flags in its signature, so write one that has a parameter for each.
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if parameter.name == "limits":
            parameters += map(_limit_parameter, LIMIT_KEYS)
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
    with_limits.__doc__ = command.__doc__
    with_limits.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_limits.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_limits


def _limit_parameter(name: str) -> inspect.Parameter:
    option = typer.Option(metavar="USD" if name == "max_cost" else "N", help=_LIMIT_HELP[name])
    # It is a list so that a repeated flag can be refused. Otherwise the last would silently win.
    annotation = Annotated[list[str] | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _parse_limits(given: dict[str, list[str]]) -> dict[str, int]:
    limits: dict[str, int] = {}
    for name, texts in given.items():
        flag = "--" + name.replace("_", "-")
        limit, parse = ("max_cost_nanos", parse_usd) if name == "max_cost" else (name, _parse_count)
        for text in texts:
            if limit in limits:
                raise ConfigError(f"{flag}: this limit is given twice")
            limits[limit] = parse(flag, text)
    return limits


def _parse_count(flag: str, text: str) -> int:
    try:
        if 0 <= (count := int(text)) <= LARGEST_AMOUNT:
            return count
    except ValueError:
        pass
    raise ConfigError(f"{flag}: {text!r} is not a whole number from 0 to {LARGEST_AMOUNT:,}")
