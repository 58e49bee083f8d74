"""A web app and a task queue that call a model, for gunicorn and Celery to run."""

import os

import celery
import openai

HELLO = {"model": "house", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 7}
queue = celery.Celery(broker=os.environ["BROKER"])


def ask():
    with openai.OpenAI(max_retries=0) as client:
        return client.chat.completions.create(**HELLO).choices[0].message.content


def web(environ, start_response):
    start_response("200 OK", [])
    return [ask().encode()]


task = queue.task(ask, name="ask")

if os.environ.get("ASK_AT_IMPORT"):
    ask()
if __name__ == "__main__":
    for _ in range(12):
        task.delay()
