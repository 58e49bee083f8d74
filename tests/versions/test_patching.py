import functools
import inspect
from unittest import mock

import pytest

from outlay.hooks.patching import Misfit, Patcher


def add_one(original, *args, **kwargs):
    return original(*args, **kwargs) + 1


def double(original, *args, **kwargs):
    return original(*args, **kwargs) * 2


def passing(original, *args, **kwargs):
    return original(*args, **kwargs)


@pytest.fixture
def client():
    class Base:
        def inherited(self, request):
            return request

    class Client(Base):
        def send(self, request):
            return request

        @classmethod
        def make(cls, request):
            return request + len(cls.__name__)

        @staticmethod
        def check(request):
            return request

        async def asend(self, request): ...

        def stream(self, request):
            yield request

    return Client


def test_a_patch_applies_once_and_can_be_switched_off_beneath_another(client):
    patcher = Patcher()
    patcher.wrap(client, "send", add_one, ("request",))
    patcher.wrap(client, "send", add_one)
    ours = client.send
    client.send = functools.wraps(ours)(lambda self, request: ours(self, request) * 10)
    assert client().send(1) == 20

    patcher.undo()
    assert client().send(1) == 10


@pytest.mark.parametrize(
    ("name", "result"), {"send": 1, "inherited": 1, "make": 7, "check": 1}.items()
)
@pytest.mark.parametrize("order", [1, -1], ids=["inner first", "outer first"])
def test_two_patches_of_any_kind_of_method_come_off_in_either_order(client, name, result, order):
    before, patchers = dict(vars(client)), [Patcher(), Patcher()]
    patchers[0].wrap(client, name, add_one)
    patchers[1].wrap(client, name, double)
    assert getattr(client(), name)(1) == (result + 1) * 2

    for patcher in patchers[::order]:
        patcher.undo()
    assert dict(vars(client)) == before


def test_a_patch_passes_for_the_function(client):
    patcher = Patcher()
    for name in ("send", "asend", "stream"):
        patcher.wrap(client, name, passing)

    assert inspect.isfunction(client.send)
    assert inspect.iscoroutinefunction(client().asend)
    assert inspect.isgeneratorfunction(client().stream)
    assert str(inspect.signature(client().send)) == "(request)"
    assert isinstance(mock.create_autospec(client)().asend, mock.AsyncMock)


def test_a_function_that_has_changed_does_not_fit(client):
    with pytest.raises(Misfit, match=r"Client\.post is gone"):
        Patcher().wrap(client, "post", passing)
    with pytest.raises(Misfit, match=r"Client\.send no longer takes options"):
        Patcher().wrap(client, "send", passing, ("request", "options"))
