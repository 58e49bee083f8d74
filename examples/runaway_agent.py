"""An agent with a common fault: it stops only when the model says that it is done.

It knows nothing of Outlay. `scripts/demo` runs it under a cap, against a model that never does.
"""

from itertools import count

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam

TASK = "Write a report on why churn rose last quarter. Reply DONE once it cannot be improved."


def main() -> None:
    client = OpenAI()
    messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": TASK}]
    for number in count(1):
        completion = client.chat.completions.create(
            model="gpt-4o", messages=messages, max_completion_tokens=1500
        )
        draft = completion.choices[0].message.content or ""
        if draft.strip() == "DONE":
            return
        print(f"agent: draft {number} is not good enough yet", flush=True)
        messages.append({"role": "assistant", "content": draft})
        messages.append({"role": "user", "content": "Improve it."})


if __name__ == "__main__":
    main()
