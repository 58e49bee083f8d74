"""How long it takes to size a hold: `python -m tests.formats.speed`."""

import json
import timeit

from outlay.formats import routes
from outlay.formats.base import Request
from outlay.formats.prompts import BILLED
from tests.formats.exchanges import user


def sized(body):
    request = Request("openai", "POST", "api.openai.com", "/v1/chat/completions", body)
    routes.find(request).demand(request)
    return request


def measure(name, messages, billed=None):
    BILLED.clear()
    if billed:
        sized({"model": "gpt-4o", "messages": billed}).prompt.remember(1_000)
    # Parsed anew, so that no string is the same object as the one remembered.
    body = json.loads(json.dumps({"model": "gpt-4o", "messages": messages}))
    runs = 3 if len(messages) > 1_000 else 200
    seconds = min(timeit.repeat(lambda: sized(body), number=runs, repeat=20)) / runs
    print(f"{name:48}{seconds * 1e6:10,.0f} µs")


if __name__ == "__main__":
    turns = [user(f"{number} " + "word " * 45) for number in range(40_000)]
    measure("One short message", [user("Hi")])
    measure("One message of 100 KB", [user("word " * 20_000)])
    measure("One message of 100 KB, in Chinese", [user("预" * 33_333)])
    for size, count in ("100 KB", 400), ("10 MB", 40_000):
        measure(f"{size} in {count:,} messages, two of them new", turns[:count], turns[: count - 2])
        measure(f"{size} in {count:,} messages, all new", turns[:count])
