"""Agents of openai-agents, written so that every release of it can run them."""

import agent_scenarios as scenarios
from agent_scenarios import MODEL, wait_for
from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    RunConfig,
    Runner,
    function_tool,
)
from openai import AsyncOpenAI


class Way:
    def __init__(self, how):
        self.how = how

    def agent(self, name, functions, researcher=None, **options):
        tools = [researcher.as_tool("research", "Research a topic.")] if researcher else []
        return Agent(
            name,
            model=OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(max_retries=0)),
            model_settings=ModelSettings(max_tokens=10),
            tools=[*tools, *map(function_tool, functions)],
            **options,
        )

    def ask(self, agent, prompt, thread=None):
        options = {"run_config": RunConfig(group_id=thread)} if thread else {}

        async def streamed():
            result = Runner.run_streamed(agent, prompt, **options)
            async for _ in result.stream_events():
                pass
            return result

        ways = {
            "run": lambda: wait_for(Runner.run(agent, prompt, **options)),
            "sync": lambda: Runner.run_sync(agent, prompt, **options),
            "streamed": lambda: wait_for(streamed()),
        }
        return ways[self.how]().final_output


def handoff(way, prompt):
    researcher = way.agent("researcher", [scenarios.search])
    return way.ask(way.agent("triage", [], handoffs=[researcher]), prompt)


def mcp(way, prompt):
    """The server is in this process and has no session, so only the framework's hook sees it."""
    from agents.mcp import MCPServer
    from mcp.types import CallToolResult, TextContent, Tool

    class Server(MCPServer):
        name = "shop"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *context):
            hints = {"look": {"readOnlyHint": True}, "mail": {"destructiveHint": False}}
            schema = {"type": "object"}
            return [Tool(name=name, inputSchema=schema, annotations=hints[name]) for name in hints]

        async def call_tool(self, name, arguments, meta=None):
            text = scenarios.search() if name == "look" else scenarios.send_email(**arguments)
            return CallToolResult(content=[TextContent(type="text", text=text)])

    return way.ask(way.agent("clerk", [], mcp_servers=[Server()]), prompt)


if __name__ == "__main__":
    scenarios.main({how: Way(how) for how in ("run", "sync", "streamed")}, handoff, mcp)
