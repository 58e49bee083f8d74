"""Runs the cases that `stage.py` sends, inside a program in another environment."""

import asyncio
import inspect
import json
import os
import sys
import traceback

import outlay

URL = os.environ["PROVIDER_URL"]
acted = []  # what the tools of the current case really did
_other_hosts = []


def _keep_to_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        _other_hosts.append(arguments[0])
        raise OSError(f"A test must not reach {arguments[0]}.")


sys.addaudithook(_keep_to_loopback)


def send_email(to: str) -> str:
    """Send an email.

    Args:
        to: The address.
    """
    acted.append(to)
    return "sent"


def play(functions):
    outcomes, run = {}, asyncio.new_event_loop().run_until_complete
    for name, (function, arguments, limits) in json.load(sys.stdin).items():
        try:
            with outlay.run(name, **limits):
                answer = functions[function](f"<case {name}>", *arguments)
                outcome = {"answer": run(answer) if inspect.isawaitable(answer) else answer}
        except Exception as error:
            outcome = {"error": type(error).__name__, "trace": traceback.format_exc()}
        outcomes[name] = outcome | {"acted": acted.copy()}
        acted.clear()
    assert not _other_hosts, _other_hosts
    print("\n" + json.dumps(outcomes, default=str))
