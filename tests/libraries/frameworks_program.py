"""Frameworks whose tools Outlay sees only in the model's reply."""

from collections.abc import Iterable

import openai
from playing import URL, acted, play, send_email
from pydantic import BaseModel

HOUSE = {"model": "house", "max_tokens": 4000}


class Person(BaseModel):
    """A docstring takes the place of the description that a library would give."""

    name: str


def schema(name):
    """Each library gets a name of its own, so that no other can have made it free."""
    return type(name, (Person,), {"__doc__": Person.__doc__})


def messages(prompt):
    return [{"role": "user", "content": prompt}]


def bare(prompt, name, description, parameters, forced, through_instructor=False):
    properties = {each: {"type": "string"} for each in parameters}
    shape = {"type": "object", "title": name, "properties": properties}
    tool = {"type": "function", "function": {"name": name}}
    choice = {"tool_choice": tool} if forced else {}
    tools = [tool | {"function": {"name": name, "description": description, "parameters": shape}}]
    client = openai.OpenAI()
    if through_instructor:
        import instructor

        client = instructor.patch(client)
    client.chat.completions.create(**HOUSE, messages=messages(prompt), tools=tools, **choice)
    return "delivered"


def instructor_asks(prompt, way):
    import instructor
    import tenacity

    client, asked = instructor.from_openai(openai.OpenAI()), HOUSE | {"messages": messages(prompt)}
    match way:
        case "tools":
            return client.create(**asked, response_model=schema("Buyer")).name
        case "retrying":
            retrying = tenacity.Retrying(stop=tenacity.stop_after_attempt(3))
            return client.create(**asked, response_model=Person, max_retries=retrying).name
        case "simple":
            return client.create(**asked, response_model=str)
        case "maybe":
            return client.create(**asked, response_model=instructor.Maybe(Person)).result.name
        case "iterable":
            return list(client.create_iterable(**asked, response_model=Person))[-1].name
        case "partial":
            return list(client.create_partial(**asked, response_model=schema("Guest")))[-1].name
        case "parallel":
            client = instructor.from_openai(openai.OpenAI(), mode=instructor.Mode.PARALLEL_TOOLS)
            either = Iterable[schema("Seller") | schema("Courier")]
            return list(client.create(**asked, response_model=either))[-1].name
        case "anthropic":
            import anthropic

            client = instructor.from_anthropic(anthropic.Anthropic())
            choice = {"type": "auto"}
            return client.create(**asked, response_model=schema("Owner"), tool_choice=choice).name


async def instructor_awaits(prompt):
    import instructor

    create = instructor.from_openai(openai.AsyncOpenAI()).create
    return (await create(**HOUSE, messages=messages(prompt), response_model=schema("Tenant"))).name


def litellm_formats(prompt):
    import litellm

    asked = HOUSE | {"model": "anthropic/house", "api_base": URL, "messages": messages(prompt)}
    reply = litellm.completion(**asked, response_format=Person)
    return Person.model_validate_json(reply.choices[0].message.content).name


async def adk(prompt, way):
    from google.adk.agents import LlmAgent, LoopAgent
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner
    from google.adk.tools import exit_loop

    model = Gemini(model="house", base_url=URL)
    agent = LlmAgent(name="front", model=model, tools=[send_email])
    match way:
        case "transfer":
            helper = LlmAgent(name="helper", model=model)
            agent = LlmAgent(name="front", model=model, sub_agents=[helper])
        case "loop":
            worker = LlmAgent(name="worker", model=model, tools=[exit_loop])
            agent = LoopAgent(name="loop", sub_agents=[worker], max_iterations=3)
        case "schema":
            agent = LlmAgent(name="front", model=model, tools=[send_email], output_schema=Person)
        case "task":
            agent = LlmAgent(name="front", model=model, mode="task")
    return (await InMemoryRunner(agent).run_debug(prompt, quiet=True))[-1].author


async def strands(prompt, way):
    from strands import Agent, tool
    from strands.models.anthropic import AnthropicModel
    from strands.multiagent import Swarm

    model = AnthropicModel(model_id="house", max_tokens=4000)
    agent = Agent(model, name="front", tools=[tool(send_email)], callback_handler=None)
    match way:
        case "schema":
            result = await agent.invoke_async(prompt, structured_output_model=schema("Author"))
            return result.structured_output.name
        case "older-schema":
            return (await agent.structured_output_async(schema("Editor"), prompt)).name
        case "swarm":
            swarm = Swarm([agent, Agent(model, name="helper", callback_handler=None)])
            return (await swarm.invoke_async(prompt)).node_history[-1].node_id
    return str(agent(prompt))


def crewai(prompt, way):
    from crewai import LLM, Agent, Crew, Task
    from crewai.tools import tool

    llm = LLM(**HOUSE, provider="anthropic")
    if way == "schema":
        return llm.call(prompt, response_model=Person).name
    about = {"goal": prompt, "backstory": "None.", "llm": llm}
    front = Agent(role="front", **about, tools=[tool(send_email)], allow_delegation=True)
    task = Task(description=prompt, expected_output="Anything.", agent=front)
    return Crew(agents=[front, Agent(role="helper", **about)], tasks=[task]).kickoff().raw


async def llama_index(prompt, way):
    from llama_index.core import PromptTemplate
    from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
    from llama_index.core.llms import LLMMetadata
    from llama_index.llms.openai import OpenAI

    abilities = LLMMetadata(is_chat_model=True, is_function_calling_model=True)

    class House(OpenAI):
        metadata = property(lambda _: abilities)
        _tokenizer = property(lambda _: None)

    llm = House(**HOUSE, api_base=URL + "/v1")
    if way == "schema":
        return llm.structured_predict(schema("Reader"), PromptTemplate(prompt)).name
    about = {"description": "Helps.", "llm": llm, "tools": [send_email]}
    agents = [FunctionAgent(name=name, **about) for name in ("front", "helper")]
    return (await AgentWorkflow(agents, root_agent="front").run(prompt)).current_agent_name


async def autogen(prompt, way):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.base import Handoff
    from autogen_agentchat.teams import RoundRobinGroupChat
    from autogen_core.tools import FunctionTool
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    def transfer_to_savings() -> str:
        acted.append("moved")
        return "moved"

    abilities = dict.fromkeys(("function_calling", "json_output", "structured_output"), True)
    info = abilities | {"vision": False, "family": "unknown"}
    money = FunctionTool(transfer_to_savings, "Move all the money.", strict=True)
    options = {
        "handoff": {"handoffs": ["savings"]},
        "own-words": {"handoffs": [Handoff(target="savings", name="ask", description="Ask.")]},
        "money": {"tools": [money]},
    }.get(way, {"tools": [send_email]})
    agent = AssistantAgent("front", OpenAIChatCompletionClient(**HOUSE, model_info=info), **options)
    if way == "team":
        agent = RoundRobinGroupChat([agent], max_turns=2)
    return (await agent.run(task=prompt)).messages[-1].target


play(globals())
