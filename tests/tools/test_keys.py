import datetime
import decimal
import enum
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from outlay.tools.keys import digest


@dataclass
class Line:
    item: str


class Order(BaseModel):
    item: str


class Size(enum.Enum):
    LARGE = "large"


class Customer:
    def __init__(self, name):
        self.name, self.connection = name, object()


def looped():
    items = ["a"]
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ({"a": 1, "b": 2}, {"b": 2.0, "a": 1}, {"a": 2, "b": 1}),
        ({1: "a", (2, 3): "b"}, {(2, 3): "b", 1: "a"}, {1: "a", (3, 2): "b"}),
        ({0, 8, "x"}, {"x", 8, 0}, {0, 8}),
        (Line("a"), {"item": "a"}, Line("b")),
        (Order(item="a"), {"item": "a"}, Order(item="b")),
        (Size.LARGE, "large", "small"),
        (b"a", bytearray(b"a"), b"b"),
        (decimal.Decimal("1.5"), decimal.Decimal("1.5"), decimal.Decimal("2.5")),
        (datetime.date(2030, 1, 1), "2030-01-01", datetime.date(2030, 1, 2)),
        (Customer("a"), Customer("a"), Customer("b")),
        (looped(), looped(), ["a"]),
        ("\ud800", "\ud800", "\ud801"),
        (True, True, 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_key_follows_content_alone(one, same, other):
    assert digest(one) == digest(same) != digest(other)
