import functools
import types

import pytest

from outlay.errors import ConfigError
from outlay.hooks import patching
from outlay.hooks.sdks import openai


@pytest.fixture(autouse=True)
def unpatched():
    yield
    patching.unpatch_all()


def add_one(wrapped, instance, args, kwargs):
    return wrapped(*args, **kwargs) + 1


def test_a_patch_applies_once_and_can_be_switched_off_beneath_another():
    class Client:
        def send(self, request):
            return request

    patching.patch(Client, "send", add_one, ("request",))
    patching.patch(Client, "send", add_one)
    ours = Client.send
    Client.send = functools.wraps(ours)(lambda self, request: ours(self, request) * 10)
    assert Client().send(1) == 20

    patching.unpatch_all()
    assert Client().send(1) == 10


def test_a_hook_that_no_longer_fits_names_the_versions_that_do():
    module = types.ModuleType("openai._base_client")
    with pytest.raises(ConfigError, match=r"BaseClient is gone.*pip install 'openai>="):
        openai.install(module)

    members = {"__module__": module.__name__, "_build_request": lambda self, request: None}
    module.BaseClient = type("BaseClient", (), members)
    with pytest.raises(ConfigError, match=r"no longer takes options.*pip install 'openai>="):
        openai.install(module)
