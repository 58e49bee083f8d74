"""A conversation that each framework stores, written so that every supported release can hold it.

A chat takes plain functions, and has `say(text)`, which returns the answer. Each turn builds a new
agent, and the store gives it copies, as after a restart. Nothing here knows of Outlay.
"""

import asyncio
import json
import warnings
from functools import partial, wraps

MODEL = "gpt-4o"
# The frameworks never close their clients, so a connection that stayed open would be leaked.
CLIENT = {"max_retries": 0, "default_headers": {"connection": "close"}}


def in_thread(function):
    """A tool for async agents. Cancelling it does not stop its work."""

    @wraps(function)
    async def call(*args, **kwargs):
        return await asyncio.to_thread(function, *args, **kwargs)

    return call


async def last_of(stream):
    return [item async for item in stream][-1]


class LangChain:
    def __init__(self, how, functions):
        from langchain_core.tools import StructuredTool

        self.how = how
        self.tools = [StructuredTool.from_function(each, in_thread(each)) for each in functions]

    def model(self):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model=MODEL, streaming="stream" in self.how, **CLIENT)


class Graph(LangChain):
    """`node` makes the tool node of a graph that is built by hand."""

    def __init__(self, how, functions, node=None):
        from langgraph.checkpoint.memory import InMemorySaver

        super().__init__(how, functions)
        self.node, self.saver = node, InMemorySaver()
        self.config = {"configurable": {"thread_id": f"chat-{id(self)}"}}

    def build(self, state=None):
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import tools_condition

        model = self.model().bind_tools(self.tools)
        graph = StateGraph(state or MessagesState)
        graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", self.node(self.tools))
        graph.add_edge(START, "think").add_edge("tools", "think")
        return graph.add_conditional_edges("think", tools_condition).compile(self.saver)

    def say(self, text):
        return self.run({"messages": [("user", text)]})

    def run(self, input, **options):
        graph, start = self.build(), (input, self.config)
        options["stream_mode"] = "values"
        ways = {
            "invoke": lambda: graph.invoke(*start, **options),
            "ainvoke": lambda: asyncio.run(graph.ainvoke(*start, **options)),
            "stream": lambda: list(graph.stream(*start, **options))[-1],
            "astream": lambda: asyncio.run(last_of(graph.astream(*start, **options))),
        }
        return ways[self.how]()["messages"][-1].content


def tool_node(tools, handle_tool_errors=False):
    from langgraph.prebuilt import ToolNode

    return ToolNode(tools, handle_tool_errors=handle_tool_errors)


def own_node(tools):
    """It gives each tool the model's whole call."""
    from langchain_core.runnables import RunnableLambda

    by_name = {tool.name: tool for tool in tools}

    def run(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [by_name[call["name"]].invoke(call) for call in calls]}

    async def arun(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": await asyncio.gather(*(by_name[c["name"]].ainvoke(c) for c in calls))}

    return RunnableLambda(run, arun)


def tutorial_node(tools):
    """It gives each tool only the arguments, and makes the messages itself."""
    from langchain_core.messages import ToolMessage

    by_name = {tool.name: tool for tool in tools}

    def answer(call):
        return ToolMessage(by_name[call["name"]].invoke(call["args"]), tool_call_id=call["id"])

    return lambda state: {"messages": list(map(answer, state["messages"][-1].tool_calls))}


class ReactAgent(Graph):
    def build(self):
        from langgraph.prebuilt import create_react_agent

        with warnings.catch_warnings(action="ignore"):  # It is deprecated from 1.0.
            return create_react_agent(self.model(), tool_node(self.tools), checkpointer=self.saver)


class CreateAgent(Graph):
    def build(self):
        from langchain.agents import create_agent

        return create_agent(self.model(), self.tools, checkpointer=self.saver)


class Executor(LangChain):
    def __init__(self, how, functions):
        from langchain_core.chat_history import InMemoryChatMessageHistory

        super().__init__(how, functions)
        self.history = InMemoryChatMessageHistory()

    def say(self, text):
        from langchain import agents
        from langchain_core.prompts import ChatPromptTemplate
        from langchain_core.runnables.history import RunnableWithMessageHistory

        if not hasattr(agents, "AgentExecutor"):
            from langchain_classic import agents

        prompt = ChatPromptTemplate.from_messages(
            [("placeholder", "{past}"), ("human", "{input}"), ("placeholder", "{agent_scratchpad}")]
        )
        agent = agents.create_tool_calling_agent(self.model(), self.tools, prompt)
        chat = RunnableWithMessageHistory(
            agents.AgentExecutor(agent=agent, tools=self.tools),
            lambda session_id: self.history,
            input_messages_key="input",
            history_messages_key="past",
        )
        start = {"input": text}, {"configurable": {"session_id": "chat"}}
        result = chat.invoke(*start) if self.how == "invoke" else asyncio.run(chat.ainvoke(*start))
        return result["output"]


class Session:
    """The protocol that openai-agents asks of a session."""

    session_settings = None

    def __init__(self):
        self.session_id, self.items = f"chat-{id(self)}", []

    async def get_items(self, limit=None):
        return [json.loads(item) for item in self.items[-(limit or 0) :]]

    async def add_items(self, items):
        self.items += map(json.dumps, items)

    async def pop_item(self):
        return json.loads(self.items.pop()) if self.items else None

    async def clear_session(self):
        self.items.clear()


class OpenAIAgents:
    def __init__(self, how, functions, **options):
        from agents import function_tool

        self.how, self.options = how, options or {"session": Session()}
        self.tools = [function_tool(in_thread(f), failure_error_function=None) for f in functions]

    def build(self, **options):
        from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel
        from openai import AsyncOpenAI

        kind = OpenAIChatCompletionsModel if "session" in self.options else OpenAIResponsesModel
        return Agent("clerk", model=kind(MODEL, AsyncOpenAI(**CLIENT)), tools=self.tools, **options)

    def say(self, text):
        return self.run(self.build(), text).final_output

    def run(self, agent, input):
        from agents import Runner

        async def streamed():
            result = Runner.run_streamed(agent, input, **self.options)
            async for _ in result.stream_events():
                pass
            return result

        is_streamed = self.how == "streamed"
        return asyncio.run(streamed() if is_streamed else Runner.run(agent, input, **self.options))


class PydanticAI:
    def __init__(self, how, functions):
        self.how, self.tools, self.stored = how, list(map(in_thread, functions)), b"[]"
        self.options = {}

    def say(self, text):
        from openai import AsyncOpenAI
        from pydantic_ai import Agent, capture_run_messages
        from pydantic_ai.messages import ModelMessagesTypeAdapter as Messages
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=AsyncOpenAI(**CLIENT)))
        agent = Agent(model, tools=self.tools, name="clerk", **self.options)
        with capture_run_messages() as messages:
            try:
                return asyncio.run(self.run(agent, text, Messages.validate_json(self.stored)))
            finally:
                self.stored = Messages.dump_json(messages) if messages else self.stored

    async def run(self, agent, text, history):
        async def read(_, events):
            async for _ in events:
                pass

        if self.how == "iter":
            async with agent.iter(text, message_history=history) as steps:
                await read(None, steps)
            return steps.result.output
        handler = read if self.how == "streamed" else None
        return (await agent.run(text, message_history=history, event_stream_handler=handler)).output


def _ways(name, kind, hows, **options):
    return {f"{name}-{how}": partial(kind, how, **options) for how in hows.split()}


CREATE_AGENT = _ways("create_agent", CreateAgent, "invoke astream")
LANGGRAPH = {
    **_ways("react", ReactAgent, "stream ainvoke"),
    **_ways("tool_node", Graph, "invoke ainvoke", node=tool_node),
    **_ways("own_node", Graph, "invoke astream", node=own_node),
    **_ways("tutorial_node", Graph, "invoke", node=tutorial_node),
}
EXECUTOR = _ways("executor", Executor, "invoke ainvoke")
OPENAI_AGENTS = _ways("openai_agents", OpenAIAgents, "run streamed")
AT_OPENAI = _ways("conversation", OpenAIAgents, "run streamed", conversation_id="conv_1")
PYDANTIC_AI = _ways("pydantic_ai", PydanticAI, "run streamed iter")
CHATS = CREATE_AGENT | LANGGRAPH | EXECUTOR | OPENAI_AGENTS | AT_OPENAI | PYDANTIC_AI
