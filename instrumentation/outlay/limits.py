"""Checks the limits and names that code gives a scope."""

from collections.abc import Mapping
from decimal import Decimal
from difflib import get_close_matches
from typing import TypedDict

from outlay.errors import ConfigError
from outlay.money import usd_to_nanos
from outlay.protocol import LARGEST_AMOUNT, MAX_ATTRIBUTES, MAX_ID_LENGTH


class Limits(TypedDict, total=False):
    """None is the same as leaving a limit out."""

    max_cost: float | Decimal | str | None  # USD
    max_cost_nanos: int | None
    max_model_requests: int | None
    max_turns: int | None
    max_input_tokens: int | None
    max_output_tokens: int | None
    max_wall_ms: int | None
    max_writes: int | None
    max_destructive: int | None


# The same limits are the keys of a budget in the policy, and the flags of a command.
LIMIT_KEYS = tuple(Limits.__annotations__)


def checked_limits(given: Mapping[str, object]) -> dict[str, int]:
    for name in given.keys() - LIMIT_KEYS:
        [nearest] = get_close_matches(name, LIMIT_KEYS, n=1, cutoff=0)
        raise ConfigError(f"There is no limit called {name}. Did you mean {nearest}?")
    limits = {name: value for name, value in given.items() if value is not None}
    if "max_cost" in limits:
        if "max_cost_nanos" in limits:
            raise ConfigError("Give max_cost or max_cost_nanos, not both.")
        limits["max_cost_nanos"] = _nanos(limits.pop("max_cost"))
    return {name: _checked_limit(name, value) for name, value in limits.items()}


def _nanos(usd: object) -> int:
    try:
        return usd_to_nanos(str(usd))
    except ConfigError as error:
        raise ConfigError(f"max_cost must be dollars: {error}.") from None


def _checked_limit(name: str, value: object) -> int:
    if type(value) is not int or not 0 <= value <= LARGEST_AMOUNT:
        raise ConfigError(
            f"{name} must be a whole number, from 0 to {LARGEST_AMOUNT:,}, not {value!r}."
        )
    return value


def checked_text(what: str, value: object, least: int = 1) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if not least <= len(text) <= MAX_ID_LENGTH:
        raise ConfigError(
            f"{what} must have {least} to {MAX_ID_LENGTH} characters, not {len(text):,}."
        )
    return text


def checked_attributes(attributes: Mapping[str, object]) -> dict[str, str]:
    if not isinstance(attributes, Mapping):
        raise ConfigError(f'attributes must be a mapping, like {{"tenant": {attributes!r}}}.')
    if len(attributes) > MAX_ATTRIBUTES:
        raise ConfigError(f"A scope may have at most {MAX_ATTRIBUTES} attributes.")
    return {
        checked_text("An attribute's name", name): checked_text(f"Attribute {name!r}", value, 0)
        for name, value in attributes.items()
        if value is not None
    }
