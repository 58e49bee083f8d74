"""The agent's types and the sidecar's describe the same messages."""

import typing

import msgspec
import pytest

from outlay import billing as sent
from outlay_sidecar.schema import billing as checked


def plain_type(hint):
    """The hint without its constraints, and with either side's own class as a name."""
    arguments = [each for each in typing.get_args(hint) if each is not type(None)]
    if typing.get_origin(hint) in (dict, list):
        return typing.get_origin(hint), *map(plain_type, arguments)
    return plain_type(arguments[0]) if arguments else hint.__name__


@pytest.mark.parametrize("name", ["Demand", "Usage"])
def test_both_sides_have_the_same_fields(name):
    ours, theirs = getattr(sent, name), getattr(checked, name)
    our_types, their_types = (
        {field: plain_type(hint) for field, hint in typing.get_type_hints(side).items()}
        for side in (ours, theirs)
    )
    assert our_types == their_types
    required = {field.name for field in msgspec.structs.fields(theirs) if field.required}
    assert ours.__required_keys__ == required
