"""A research agent with a common fault: it stops only when the model says so.

It knows nothing of Outlay. `scripts/demo` runs it under a cap, against a model that never does.
"""

import json
from typing import Any

from openai import OpenAI

SEARCH: Any = {
    "type": "function",
    "function": {
        "name": "search",
        "description": "Search the archive.",
        "parameters": {"type": "object", "properties": {"query": {"type": "string"}}},
    },
}


def search(query: str) -> str:
    return f"Results for {query}: " + "nothing conclusive here; see the next page. " * 100


def main() -> None:
    client = OpenAI()
    messages: list[Any] = [{"role": "user", "content": "Why did churn rise last quarter?"}]
    while True:
        completion = client.chat.completions.create(
            model="gpt-4o", messages=messages, tools=[SEARCH], max_completion_tokens=500
        )
        reply = completion.choices[0].message
        if not reply.tool_calls:
            print(reply.content)
            return
        messages.append(reply)
        for call in reply.tool_calls:
            assert call.type == "function"
            query = json.loads(call.function.arguments)["query"]
            print(f"agent: {reply.content} search({query!r})", flush=True)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": search(query)})


if __name__ == "__main__":
    main()
