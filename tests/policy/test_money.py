from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outlay.errors import ConfigError
from outlay.limits import checked_limits
from outlay.money import format_usd, usd_to_nanos
from outlay.protocol import LARGEST_AMOUNT


@pytest.mark.parametrize(
    ("amount", "nanos"),
    [
        ("2", 2_000_000_000),
        ("$0.50", 500_000_000),
        (".5", 500_000_000),
        ("1_500", 1_500_000_000_000),
        ("0", 0),
        ("1999999.999999999", 1_999_999_999_999_999),
        (0.1, 100_000_000),
        (0.1 + 0.2, 300_000_000),
        (1e-9, 1),
        (Decimal("8.2"), 8_200_000_000),
    ],
)
def test_amounts_are_exact(amount, nanos):
    assert usd_to_nanos(amount) == nanos
    assert checked_limits({"max_cost": amount}) == {"max_cost_nanos": nanos}


@pytest.mark.parametrize(
    ("amount", "cause"),
    [
        ("-1", "negative"),
        ("-$1", "negative"),
        ("0.0000000001", "finer than a nano-dollar"),
        (1e-12, "finer than a nano-dollar"),
        ("2000001", "largest amount"),
        ("1e99", "largest amount"),
        *((text, "not an amount") for text in ("1,000", "0,5", "010", "€2", "2k", "", "1/2")),
        *((odd, "not an amount") for odd in ("1e999999999", "9" * 9000, float("nan"), True)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_anything_else_is_refused(amount, cause):
    with pytest.raises(ConfigError, match=cause):
        usd_to_nanos(amount)
    with pytest.raises(ConfigError, match=cause):
        checked_limits({"max_cost": amount})


def test_amounts_show_their_cents_and_every_digit_that_counts():
    shown = [format_usd(nanos) for nanos in (0, 2 * 10**9, 54_399_000, 1, -1500 * 10**9)]
    assert shown == ["$0.00", "$2.00", "$0.054399", "$0.000000001", "-$1,500.00"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, LARGEST_AMOUNT))
def test_no_digit_is_lost_in_showing_an_amount(nanos):
    assert usd_to_nanos(format_usd(nanos).replace(",", "")) == nanos
