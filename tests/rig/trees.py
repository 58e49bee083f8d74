"""Calls through a real SDK, and the trees that they leave in the ledger."""

from functools import cache

import openai

from outlay import BudgetExhausted
from outlay.runtime import runtime
from tests.rig.programs import eventually

REQUEST = {
    "model": "gpt-4o",
    "messages": [{"role": "user", "content": "Hello"}],
    "max_completion_tokens": 20,
}


@cache
def client_for(url):
    return openai.OpenAI(base_url=url + "/v1", api_key="test")


def ask(url):
    return client_for(url).chat.completions.create(**REQUEST).choices[0].message.content


async def aask(url):
    async with openai.AsyncOpenAI(base_url=url + "/v1", api_key="test") as client:
        return await client.chat.completions.create(**REQUEST)


def run_away(url):
    for _ in range(100):
        ask(url)
    raise AssertionError("nothing stopped it")


def refusal_of(function, *args):
    try:
        function(*args)
    except BudgetExhausted as refusal:
        return refusal
    raise AssertionError("nothing was refused")


def flatten(view, prefix=""):
    """Each scope under `view`, by its path of names."""
    found = {}
    for child in view["children"]:
        path = prefix + (child["name"] or child["id"])
        assert path not in found, f"two scopes are called {path}"
        found |= {path: child, **flatten(child, path + "/")}
    return found


def requests_in(view):
    return {path: scope["spent"]["model_requests"] for path, scope in flatten(view).items()}


def finished_runs(sidecar, count):
    """All the runs, oldest first, once there are so many and none is running."""

    def look():
        runtime.client.flush()
        runs = sidecar.admin.get("/v1/runs").json()["runs"]
        return len(runs) >= count and all(run["status"] != "running" for run in runs) and runs

    runs = [sidecar.run(run["id"]) for run in eventually(look)]
    assert len(runs) == count
    return sorted(runs, key=lambda run: run["started_at"].removesuffix("Z"))
