"""On older releases too, a stored conversation shows the count and outlasts a refusal."""

import json

import pytest

from tests.frameworks import chats, endings, stories
from tests.frameworks.stored import StoringProvider
from tests.rig.programs import outlay_run
from tests.sdks.environments import python_with
from tests.versions import test_langchain, test_openai_agents, test_pydantic_ai
from tests.versions.agent_runs import cases

STORIES = ["in_a_tool", "after_the_tools", "cut", "counted"]
EXECUTOR = cases(chats.EXECUTOR, STORIES)
GRAPHS = cases(chats.LANGGRAPH, [*STORIES, "resumed"])
CREATE_AGENT = cases(chats.CREATE_AGENT, [*STORIES, "resumed"])
OPENAI_AGENTS = cases(chats.OPENAI_AGENTS, STORIES) + cases(chats.AT_OPENAI, STORIES[:2])
PYDANTIC_AI = cases(chats.PYDANTIC_AI, STORIES)


def langchain(name):
    return [*test_langchain.IN_RANGE[name][0], "langchain-openai"]


ENVIRONMENTS = {
    "lowest langchain": (langchain("lowest"), EXECUTOR),
    "lowest langgraph": (langchain("lowest langgraph"), GRAPHS),
    "langchain 1.0.0": (langchain("1.0.0"), GRAPHS + CREATE_AGENT),
    "newest langchain-classic": (langchain("newest langchain-classic"), EXECUTOR),
    "lowest openai-agents": (test_openai_agents.LOWEST, OPENAI_AGENTS),
    "openai-agents 0.20": (["openai-agents==0.20.0"], OPENAI_AGENTS),
    **{
        f"pydantic-ai {name}": (requirements, PYDANTIC_AI)
        for name, requirements in test_pydantic_ai.ENVIRONMENTS.items()
    },
}


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_each_story_ends_as_it_does_on_the_newest_release(sidecar, environment):
    requirements, names = ENVIRONMENTS[environment]
    command = [python_with(*requirements), stories.__file__, *names]
    starts = []

    def play(request):
        if request.body.get("messages") == [{"role": "user", "content": stories.NEXT}]:
            starts.append(len(provider.requests))
            provider.items = []
        return endings.play(request)

    with StoringProvider() as provider:
        provider.script = play
        done = outlay_run([], command, provider.env | sidecar(endings.POLICY).env, timeout=300)

    assert done.stdout, done.stderr
    outcomes, ends = json.loads(done.stdout), [start - 1 for start in starts[1:]]
    for name, start, end in zip(names, starts, [*ends, None], strict=True):
        endings.check(name, outcomes[name], provider.requests[start:end])
