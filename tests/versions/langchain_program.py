"""LangChain's and LangGraph's agents, as programs on their older releases build them."""

from typing import Annotated

import agent_scenarios as scenarios
from agent_scenarios import MODEL, wait_for
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI

model = ChatOpenAI(model=MODEL, max_tokens=10, max_retries=0)


def as_tool(function):
    async def coroutine(*args, **kwargs):
        return function(*args, **kwargs)

    return StructuredTool.from_function(function, coroutine)


async def last_of(stream):
    return [item async for item in stream][-1]


class Way:
    def __init__(self, how):
        self.how = how

    def agent(self, name, functions, researcher=None):
        def research(input: str) -> str:
            """Research a topic."""
            return self.answer(researcher.invoke(self.question(input)))

        async def aresearch(input: str) -> str:
            return self.answer(await researcher.ainvoke(self.question(input)))

        tools = [StructuredTool.from_function(research, aresearch)] if researcher else []
        return self.build(name, [*tools, *map(self.tool, functions)])

    def tool(self, function):
        return as_tool(function)

    def ask(self, agent, prompt, thread=None):
        start = self.question(prompt), {"configurable": {"thread_id": thread}}
        ways = {
            "invoke": lambda: agent.invoke(*start),
            "ainvoke": lambda: wait_for(agent.ainvoke(*start)),
            "stream": lambda: list(agent.stream(*start, **self.streaming))[-1],
            "astream": lambda: wait_for(last_of(agent.astream(*start, **self.streaming))),
            "iter": lambda: list(agent.iter(start[0]))[-1],
            "aiter": lambda: wait_for(last_of(agent.iter(start[0]))),
        }
        return self.answer(ways[self.how]())


class Executor(Way):
    streaming = {}

    def build(self, name, tools, create="create_tool_calling_agent", **options):
        from langchain import agents

        if not hasattr(agents, "AgentExecutor"):
            from langchain_classic import agents

        prompt = ChatPromptTemplate.from_messages(
            [("human", "{input}"), ("placeholder", "{agent_scratchpad}")]
        )
        agent = getattr(agents, create)(model, tools, prompt)
        return agents.AgentExecutor(name=name, agent=agent, tools=tools, **options)

    def question(self, prompt):
        return {"input": prompt}

    def answer(self, result):
        return result["output"]


class Graph(Way):
    streaming = {"stream_mode": "values"}

    def build(self, name, tools, **options):
        from langgraph.prebuilt import create_react_agent

        return create_react_agent(model, tools, name=name, **options)

    def tool(self, function):
        """The refund is also given the graph's state, which must not change its key."""
        from langgraph.prebuilt import InjectedState

        def refund(order_id: str, idempotency_key: str, state: Annotated[dict, InjectedState]):
            """Refund an order."""
            return function(order_id, idempotency_key)

        return as_tool(refund if function is scenarios.refund else function)

    def question(self, prompt):
        return {"messages": [("user", prompt)]}

    def answer(self, result):
        return result["messages"][-1].content


class CreateAgent(Graph):
    def build(self, name, tools, **options):
        from langchain.agents import create_agent

        return create_agent(model, tools, name=name, **options)

    def tool(self, function):
        from langchain.tools import ToolRuntime

        def refund(order_id: str, idempotency_key: str, runtime: ToolRuntime):
            """Refund an order."""
            return function(order_id, idempotency_key)

        return as_tool(refund if function is scenarios.refund else function)


def unknown(way, prompt):
    """The model asks for a tool that does not exist."""
    return way.ask(way.agent("clerk", [scenarios.send_email]), prompt)


def functions(way, prompt):
    """The agent offers its tools in OpenAI's older `functions` field."""
    tools = [as_tool(scenarios.send_email)]
    agent = way.build("clerk", tools, "create_openai_functions_agent", stream_runnable=False)
    return way.ask(agent, prompt)


def direct(way, prompt):
    """The program calls a tool itself, with no agent."""
    return as_tool(scenarios.send_email).invoke({"to": "a"})


def output(way, prompt):
    schema = {"title": "Ticket", "description": "How it ended.", "properties": {}}
    return model.with_structured_output(schema, method="function_calling").invoke(prompt)


def subgraph(way, prompt):
    from langgraph.graph import START, MessagesState, StateGraph

    team = StateGraph(MessagesState).add_node("dig", way.agent("researcher", [scenarios.search]))
    return way.ask(team.add_edge(START, "dig").compile(name="team"), prompt).split()[0]


def interrupt(way, prompt):
    from langgraph import types
    from langgraph.checkpoint.memory import InMemorySaver

    def send_email(to: str) -> str:
        """Send an email."""
        return scenarios.send_email(types.interrupt(to))

    agent = way.build("clerk", [as_tool(send_email)], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": f"chat-{prompt}"}}
    agent.invoke(way.question(prompt), config)
    return way.answer(agent.invoke(types.Command(resume="a"), config))


def mcp(way, prompt):
    from langchain_mcp_adapters.tools import load_mcp_tools
    from mcp.server.fastmcp import FastMCP
    from mcp.shared.memory import create_connected_server_and_client_session as connect
    from mcp.types import ToolAnnotations

    server = FastMCP()
    server.add_tool(scenarios.search, "look", annotations=ToolAnnotations(readOnlyHint=True))
    mail = ToolAnnotations(destructiveHint=False)
    server.add_tool(scenarios.send_email, "mail", annotations=mail)

    async def ask():
        async with connect(server) as session:
            agent = way.build("clerk", await load_mcp_tools(session))
            return way.answer(await agent.ainvoke(way.question(prompt)))

    return wait_for(ask())


if __name__ == "__main__":
    kinds = {"executor": Executor, "graph": Graph, "agent": CreateAgent}
    hows = ("invoke", "ainvoke", "stream", "astream", "iter", "aiter")
    ways = {f"{name}-{how}": kind(how) for name, kind in kinds.items() for how in hows}
    scenarios.main(ways, unknown, functions, direct, output, subgraph, interrupt, mcp)
