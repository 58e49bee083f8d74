"""Programs for tests of a stop. They use no SDK, which would be slow to import."""

# `ask()` makes one model call, of at most ten tokens of output.
ASK = """
import os, sys, httpx2, outlay
client = httpx2.Client(base_url=os.environ["OPENAI_BASE_URL"], verify=False)
def ask(model="gpt-4o", **more):
    messages = [{"role": "user", "content": "Hi"}]
    body = {"model": model, "messages": messages, "max_tokens": 10, **more}
    return client.post("/chat/completions", json=body)
def try_to_ask():
    try:
        ask()
    except outlay.OutlayError:
        pass
"""
