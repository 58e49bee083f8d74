"""Money is a whole number of nano-dollars. No float ever holds an amount."""

import re
from decimal import Decimal
from fractions import Fraction

from outlay.errors import ConfigError
from outlay.protocol import LARGEST_AMOUNT

NANOS_PER_USD = 10**9

# Commas and leading zeros are left out: they mean different amounts to different readers.
_DECIMAL = re.compile(
    r"((0|[1-9]\d{0,29}|[1-9]\d{0,2}(_\d{3}){1,9})(\.\d{0,60})?|\.\d{1,60})([eE][-+]?\d{1,2})?",
    re.ASCII,
)


def parse_decimal(text: str) -> Fraction | None:
    """The exact value of a plainly written number, or None if it is anything else."""
    return Fraction(text) if _DECIMAL.fullmatch(text) else None


def parse_usd(amount: str | float | Decimal) -> Fraction:
    """Dollars, exactly as written: the float 0.1 is ten cents."""
    text = str(amount).strip()
    usd = parse_decimal(text.removeprefix("$"))
    if usd is None:
        cause = "is negative" if re.match(r"\$?-\$?[\d.]", text) else "is not an amount of USD"
        raise ConfigError(f"{text[:60]!r} {cause}; write it like 2, 0.50 or 1500")
    if usd * NANOS_PER_USD > LARGEST_AMOUNT:
        raise ConfigError(f"{text!r} is above the largest amount, {format_usd(LARGEST_AMOUNT)}")
    return usd


def usd_to_nanos(amount: str | float | Decimal) -> int:
    """Rounded down, so that a sum such as 0.1 + 0.2 is usable and never raises a cap."""
    nanos = parse_usd(amount) * NANOS_PER_USD
    if 0 < nanos < 1:
        raise ConfigError(f"'{amount}' is finer than a nano-dollar; use at most 9 decimal places")
    return int(nanos)


def format_usd(nanos: int) -> str:
    """Every digit that counts, and at least the cents: $2.00, $0.054399."""
    dollars, rest = divmod(abs(nanos), NANOS_PER_USD)
    decimals = f"{rest:09}".rstrip("0").ljust(2, "0")
    return f"{'-' if nanos < 0 else ''}${dollars:,}.{decimals}"
