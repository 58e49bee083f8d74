"""Writes the commands that messages suggest, so that a shell takes users' text as text."""

import shlex
from collections.abc import Mapping

from outlay.money import format_usd
from outlay_sidecar.schema.wording import limit_name


def shell_word(text: str) -> str:
    """A character that a terminal would not show is spelt out, as bash and zsh read it."""
    if text.isprintable():
        return shlex.quote(text)
    spelt = (
        char
        if char.isprintable() and char not in "\\'"
        else "".join(f"\\x{byte:02x}" for byte in char.encode(errors="replace"))
        for char in text
    )
    return f"$'{''.join(spelt)}'"


def limit_value(name: str, value: int) -> str:
    """The value of a limit, as a flag or a policy takes it."""
    if name == "max_cost_nanos":
        return format_usd(value).removeprefix("$").replace(",", "")
    return str(value)


def limit_flag(name: str, value: int) -> str:
    return f"--{limit_name(name).replace('_', '-')} {limit_value(name, value)}"


def grant_command(whose: str | list[str], add: Mapping[str, int]) -> str:
    """`whose` is the id of a run or thread, or the flags that name a standing budget's counter."""
    flags = [*(limit_flag(name, amount) for name, amount in add.items()), "--why TEXT"]
    if isinstance(whose, str):
        return command_with_id("grant", whose, *flags)
    return " ".join(["outlay grant", *map(shell_word, whose), *flags])


def command_with_id(command: str, scope_id: str, *flags: str) -> str:
    # An id that starts with a dash would be read as a flag.
    word = shell_word(scope_id)
    words = [*flags, "--", word] if scope_id.startswith("-") else [word, *flags]
    return " ".join(["outlay", command, *words])
