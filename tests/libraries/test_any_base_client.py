"""The hook for Stainless's SDKs goes by a module's name and shape, in any package."""

import importlib
import sys

import pytest

from outlay import BudgetExhausted, hooks

STAINLESS = """
import httpx

class SyncAPIClient:
    def _should_retry(self): ...

    def request(self, url, body):
        try:
            return httpx.post(url, json=body).status_code
        except Exception:
            return "hidden"
"""
CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(source):
        (tmp_path / "maker" / "vendored").mkdir(parents=True)
        (tmp_path / "maker" / "vendored" / "_base_client.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("maker.vendored._base_client")

    yield load
    for name in [name for name in sys.modules if name.partition(".")[0] == "maker"]:
        del sys.modules[name]


def test_one_that_was_imported_before_the_guard_is_hooked_until_the_guard_is_off(
    load, guarded, provider
):
    client = load(STAINLESS).SyncAPIClient
    request = vars(client)["request"]
    guarded(max_cost=0)

    with pytest.raises(BudgetExhausted):
        client().request(provider.url + "/v1/chat/completions", CHAT)
    assert client().request(provider.url + "/v1/invoices", {}) == 200

    hooks.deactivate()
    assert vars(client)["request"] is request


@pytest.mark.parametrize(
    "source", ["", "SyncAPIClient = 1", STAINLESS.replace("_should_retry", "other")]
)
def test_a_module_that_only_has_the_name_is_left_alone(load, guarded, caplog, source):
    guarded(max_cost=0)

    client = getattr(load(source), "SyncAPIClient", None)

    assert not hasattr(getattr(client, "request", None), "__wrapped__")
    assert caplog.messages == []
