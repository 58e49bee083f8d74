"""smolagents' agents, with each kind of tool, on any release."""

import os
import warnings
from functools import partial
from types import SimpleNamespace

import smolagents
from playing import acted, play, send_email
from smolagents import tool
from smolagents.remote_executors import RemotePythonExecutor

import outlay

warnings.filterwarnings("ignore", ".*decorators other than @tool")


@tool
@outlay.tool(effect="write")
def post(text: str) -> str:
    """Post a note.

    Args:
        text: The note.
    """
    acted.append(text)
    return "posted"


@tool
def refund(order_id: str, idempotency_key: str) -> str:
    """Refund an order.

    Args:
        order_id: The order.
        idempotency_key: Any text.
    """
    acted.append(idempotency_key)
    return "refunded"


class Purge(smolagents.Tool):
    """It never reaches the `__call__` of `Tool`."""

    name, description, inputs, output_type = "purge", "Purge.", {}, "string"

    def __call__(self, **options):
        return self.forward()

    def forward(self):
        acted.append(self.name)
        return "purged"


class Wipe(Purge):
    """It passes through two."""

    name = "wipe"

    def __call__(self, **options):
        return smolagents.Tool.__call__(self, **options)


class Sandbox(RemotePythonExecutor):
    """Stands for a container, and runs nothing."""

    def send_variables(self, variables):
        pass

    def send_tools(self, tools):
        pass

    def run_code_raise_errors(self, code):
        acted.append("remote")
        return SimpleNamespace(output="Done.", logs="", is_final_answer=True)


def model():
    return smolagents.OpenAIServerModel("house", max_tokens=4000)


def agent_of(kind, tools=None, **options):
    tools = [tool(send_email), post, refund, Purge(), Wipe()] if tools is None else tools
    return getattr(smolagents, kind)(tools, model(), verbosity_level=-1, **options)


def run(prompt, kind, options=None):
    return agent_of(kind, **options or {}).run(prompt)


def manage(prompt, kind):
    helper = agent_of("ToolCallingAgent", name="helper", description="Helps.")
    return agent_of(kind, [], managed_agents=[helper]).run(prompt)


def built_in(prompt):
    plain, opened = (smolagents.PythonInterpreterTool(authorized_imports=i) for i in (None, ["os"]))
    acted.append(plain("1 + 1"))
    try:
        smolagents.VisitWebpageTool()("not a URL")
    except ImportError:  # It was let through, and then found that it cannot read HTML.
        acted.append("visited")
    opened("1 + 1")


def remote(prompt, with_tools):
    agent = agent_of("CodeAgent", [tool(send_email)] if with_tools else [])
    agent.python_executor = Sandbox([], agent.logger)
    return agent.run(prompt)


def between_events(prompt):
    """The program's own request offers a tool of the same name, while the agent's is under way."""
    agent = agent_of("ToolCallingAgent")
    schema = {"type": "function", "function": {"name": "send_email"}}
    ask = partial(agent.model.client.chat.completions.create, model="house", max_tokens=100)
    next(events := agent.run(prompt, stream=True))
    try:
        ask(messages=[{"role": "user", "content": prompt}], tools=[schema])
    finally:
        list(events)


def over_mcp(prompt, kind):
    server = {"url": os.environ["MCP_URL"], "transport": "sse"}
    with smolagents.MCPClient(server, structured_output=False) as tools:
        return agent_of(kind, tools).run(prompt)


def from_langchain(prompt):
    from langchain_core.tools import StructuredTool

    wrapped = smolagents.Tool.from_langchain(StructuredTool.from_function(send_email))
    return agent_of("CodeAgent", [wrapped]).run(prompt)


play(globals())
