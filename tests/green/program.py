"""Model calls from green threads. Run it as: python program.py LIBRARY WHEN

WHEN says when the program patches: first, after_imports, after_a_call, partly or never.
"""

import json
import sys

LIBRARY, WHEN = sys.argv[1:]
HELLO = {"model": "house", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 7}


def patch(**options):
    if LIBRARY == "gevent":
        from gevent import monkey

        monkey.patch_all(**options)
    else:
        import eventlet

        eventlet.monkey_patch(**options)


if WHEN == "first":
    patch()
elif WHEN == "partly":
    patch(thread=False)

import os  # noqa: E402
import threading  # noqa: E402

import greenlet  # noqa: E402
import requests  # noqa: E402

import outlay  # noqa: E402


def ask(_=None):
    try:
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        return requests.post(url, json=HELLO).json()["choices"][0]["finish_reason"]
    except outlay.BudgetExhausted:
        return "refused"


if WHEN == "after_a_call":
    ask()
if WHEN.startswith("after"):
    patch()


def in_a_thread():
    results = []
    thread = threading.Thread(target=lambda: results.append(ask()))
    thread.start()
    thread.join()
    return results


def in_gevent():
    import gevent.event
    import gevent.pool

    raw, pool = gevent.event.AsyncResult(), gevent.pool.Pool(4)
    gevent.spawn_raw(lambda: raw.set(ask()))
    later = gevent.spawn_later(0.01, ask)
    pooled = [*pool.map(ask, range(4)), *pool.imap(ask, [4])]
    return [*pooled, raw.get(), later.get(), gevent.get_hub().threadpool.apply(ask)]


def in_eventlet():
    import eventlet.event
    import eventlet.tpool

    raw, pool = eventlet.event.Event(), eventlet.GreenPool(4)
    eventlet.spawn_n(lambda: raw.send(ask()))
    later = eventlet.spawn_after(0.01, ask)
    return [*pool.imap(ask, range(5)), raw.wait(), later.wait(), eventlet.tpool.execute(ask)]


def everywhere():
    spawned = in_gevent() if LIBRARY == "gevent" else in_eventlet()
    # Under eventlet, a bare greenlet that waits for a socket never returns to its parent.
    is_bare = LIBRARY == "gevent" or WHEN == "never"
    return [*spawned, *in_a_thread(), greenlet.greenlet(ask).switch() if is_bare else ask()]


with outlay.run("spent", max_cost=0):
    refused = everywhere()
with outlay.run("paid"):
    answered = everywhere()

# This one is spawned outside the run, and gets its turn while the main greenlet is inside.
outside = __import__(LIBRARY).spawn(ask)
with outlay.run("spent"):
    result = outside.get() if LIBRARY == "gevent" else outside.wait()
if LIBRARY == "gevent":
    __import__("gevent").wait()  # returns only once nothing is left to run
print(json.dumps({"refused": refused, "answered": answered, "outside": result}))
