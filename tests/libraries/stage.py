"""Runs many cases in one process of an environment of third-party libraries, and plays the model.

Each case is a run of its own, whose id is in the prompt. `playing.py` is the program's side.
"""

import json
import re
from pathlib import Path
from types import SimpleNamespace

from tests.rig.programs import outlay_run
from tests.rig.provider import Answer, Provider
from tests.rig.servers import Sidecar
from tests.sdks.environments import python_with
from tests.sdks.ways import POLICY
from tests.versions.ranges import lowest

FRAMEWORKS = (
    *("anthropic", "autogen-agentchat", "autogen-ext[openai]", "crewai", "google-adk"),
    *("instructor", "langchain-core", "litellm", "llama-index-core", "llama-index-llms-openai"),
    *("mcp<2", "smolagents[mcp]", "strands-agents"),
)
OLDER = (lowest("smolagents"), "instructor==1.7.9")
SDKS = (
    *("ai21", "aiohttp", "azure-ai-inference", "cerebras-cloud-sdk", "fireworks-ai", "groq"),
    *("huggingface-hub", "langchain-groq", "langchain-mistralai", "mistralai", "openrouter"),
    *("perplexityai", "portkey-ai", "together", "writer-sdk"),
)
_OFFLINE = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TESTING": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MISTRAL_SDK_TELEMETRY": "false",
    "TOGETHER_TELEMETRY_DISABLED": "1",
}


def case(function, *replies, arguments=(), **limits):
    """The program calls `function(prompt, *arguments)`. After the replies, the model is done."""
    return SimpleNamespace(
        call=[function, arguments, limits], replies=list(replies), requests=[], outcome=None
    )


def calls(*tool_calls):
    return Answer("", tool_calls=list(tool_calls))


def play(requirements, program, cases, redis_server, home, policy="", **variables):
    """Gives each case its `outcome`, the `requests` that it sent, and the `record` of its run."""

    def answer(request):
        asking = cases[re.search(r"<case ([^>]+)>", json.dumps(request.body))[1]]
        asking.requests.append(request)
        return asking.replies.pop(0) if asking.replies else "Done."

    python = python_with(*requirements, compiled=False)
    redis_server.client.flushall()
    ledger = Sidecar(redis_server.url, POLICY + policy)
    try:
        with Provider(answer) as provider:
            plan = json.dumps({name: each.call for name, each in cases.items()})
            variables |= provider.env | ledger.env | _OFFLINE | {"PROVIDER_URL": provider.url}
            variables |= {"HOME": str(home), "PYTHONDONTWRITEBYTECODE": ""}
            command = [python, Path(__file__).with_name(program)]
            done = outlay_run([], command, variables, input=plan, cwd=home, timeout=280)
        assert done.returncode == 0, done.stderr
        for name, outcome in json.loads(done.stdout.splitlines()[-1]).items():
            cases[name].outcome, cases[name].record = outcome, ledger.run(name)
    finally:
        ledger.stop()
    return cases


def tool_spend(played):
    return played.record["spent"]["writes"], played.record["spent"]["destructive"]


def times_refused(played):
    return sum(row.get("count", 1) for row in played.record["audit"] if row["event"] == "refused")
