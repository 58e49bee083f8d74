"""Unchanged loops on the bare SDKs, and the SDKs' own tool runners."""

import json

import anthropic
import openai

from tests.tools.support import MODEL, client_options

GO = {"role": "user", "content": "Go."}
CLAUDE = {"model": "claude-sonnet-4-6", "max_tokens": 1024}
SCHEMA = {"type": "object", "properties": {}}


def openai_client(provider):
    return openai.OpenAI(**client_options(provider))


def anthropic_client(provider):
    return anthropic.Anthropic(**client_options(provider, path=""))


def chat(provider, functions, streamed=False, dispatch=None):
    completions, by_name = openai_client(provider).chat.completions, named(functions)
    tools = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in by_name]
    request = {"model": MODEL, "messages": [GO], "tools": tools}
    dispatch = dispatch or (lambda name, arguments: by_name[name](**json.loads(arguments)))
    while True:
        if streamed:
            with completions.stream(**request) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = completions.create(**request).choices[0].message
        if not message.tool_calls:
            return request["messages"]
        request["messages"].append(message.to_dict())
        for call in message.tool_calls:
            result = dispatch(call.function.name, call.function.arguments)
            request["messages"].append({"role": "tool", "tool_call_id": call.id, "content": result})


def named(functions):
    return {function.__name__: function for function in functions}


def chat_streamed(provider, functions):
    chat(provider, functions, streamed=True)


def responses_streamed(provider, functions):
    """Acts on each call as soon as it arrives."""
    client, by_name, items = openai_client(provider), named(functions), [GO]
    tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in by_name]
    known = 0
    while known < (known := len(items)):
        for event in client.responses.create(model=MODEL, input=items, tools=tools, stream=True):
            if event.type == "response.output_item.done" and event.item.type == "function_call":
                call = event.item
                output = by_name[call.name](**json.loads(call.arguments))
                result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
                items += [call.to_dict(), result]


def messages(provider, functions, streamed=False):
    client, by_name = anthropic_client(provider), named(functions)
    tools = [{"name": name, "input_schema": SCHEMA} for name in by_name]
    request = CLAUDE | {"messages": [GO], "tools": tools}
    while True:
        if streamed:
            with client.messages.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**request)
        outputs = [
            {"type": "tool_result", "tool_use_id": c.id, "content": by_name[c.name](**c.input)}
            for c in reply.content
            if c.type == "tool_use"
        ]
        if not outputs:
            return
        request["messages"].append({"role": "assistant", "content": reply.content})
        request["messages"].append({"role": "user", "content": outputs})


def messages_streamed(provider, functions):
    messages(provider, functions, streamed=True)


def anthropic_runner(provider, functions):
    tools = [anthropic.beta_tool(function) for function in functions]
    runner = anthropic_client(provider).beta.messages.tool_runner
    runner(**CLAUDE, messages=[GO], tools=tools).until_done()


def openai_runner(provider, functions):
    from openai.lib.responses_tool_runner import RegisteredFunction, ResponsesToolRunner

    registered = [
        RegisteredFunction(
            {"type": "function", "name": name, "parameters": SCHEMA, "strict": False},
            lambda arguments, function=function: function(**arguments),
        )
        for name, function in named(functions).items()
    ]
    runner = ResponsesToolRunner(functions=registered)
    runner.run(openai_client(provider), {"model": MODEL, "input": "Go."})


def gemini_function_calling(provider, functions):
    from google import genai

    with genai.Client(api_key="test", http_options={"base_url": provider.url}) as client:
        config = {"tools": functions}
        client.chats.create(model="gemini-2.5-flash", config=config).send_message("Go.")


LOOPS = [
    chat,
    chat_streamed,
    responses_streamed,
    messages,
    messages_streamed,
    anthropic_runner,
    openai_runner,
    gemini_function_calling,
]
