"""What happens in the conversations of `chats.py`. Each story returns what the program saw.

As a program, for other releases of the frameworks: python stories.py WAY.STORY ...
"""

import json
import sys
import time

import openai

import outlay

NEXT = "Next story."  # a prompt that marks where the requests of a story begin


class Office:
    """An email takes a while, so that it is still on its way when a call beside it is refused."""

    def __init__(self, summarize=None):
        self.sent, self.summaries, work = [], 0, summarize or ask_a_model

        def send_email(to: str) -> str:
            """Send an email."""
            time.sleep(0.1)
            self.sent.append(to)
            return "sent"

        def summarize() -> str:
            """Summarize the case."""
            summary = work()
            self.summaries += 1
            return summary

        self.tools = [send_email, summarize]


def ask_a_model(prompt="Summarize."):
    with openai.OpenAI() as client:
        messages = [{"role": "user", "content": prompt}]
        reply = client.chat.completions.create(model="gpt-4o", messages=messages)
    return reply.choices[0].message.content


def error_of(function, *args, **limits):
    try:
        with outlay.run(**limits):
            function(*args)
    except Exception as error:
        return type(error).__name__
    return None


def _stopped(make_chat, prompt, go_on=lambda chat: chat.say("Hello."), **limits):
    chat = make_chat((office := Office()).tools)
    error = error_of(chat.say, prompt, **limits)
    return {"error": error, "answer": go_on(chat), "sent": len(office.sent)}


def in_a_tool(make_chat):
    return _stopped(make_chat, "Write and summarize.", max_model_requests=1)


def after_the_tools(make_chat):
    return _stopped(make_chat, "Write.", max_model_requests=1)


def cut(make_chat):
    return _stopped(make_chat, "Ramble.", max_output_tokens=2000)


def resumed(make_chat):
    prompt = "Write and summarize."
    return _stopped(make_chat, prompt, lambda chat: chat.run(None), max_model_requests=1)


def counted(make_chat):
    chat = make_chat((office := Office()).tools)
    with outlay.run(max_writes=3):
        chat.say("Write.")
        return {"error": None, "answer": chat.say("Write."), "sent": len(office.sent)}


if __name__ == "__main__":
    from chats import CHATS

    outcomes = {}
    for case in sys.argv[1:]:
        way, story = case.split(".")
        ask_a_model(NEXT)
        outcomes[case] = globals()[story](CHATS[way])
    print(json.dumps(outcomes))
