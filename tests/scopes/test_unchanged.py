"""The hooks that carry scopes leave what they wrap as it was."""

import asyncio
import contextvars
import gc
import inspect
import os
import pickle
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import Pool

import aiohttp
import httpcore2
import uvloop

from outlay.hooks.context import servers
from outlay.scopes.traces import IncomingRequest


def test_wrapped_functions_keep_their_kind_and_signature(guarded):
    guarded()
    for function in (
        subprocess.Popen.__init__,
        threading.Thread.start,
        ThreadPoolExecutor.submit,
        Pool.imap,
        httpcore2.AsyncConnectionPool.handle_async_request,
        aiohttp.ClientRequest.send,
        uvloop.Loop.subprocess_exec,
    ):
        for look in (inspect.signature, inspect.iscoroutinefunction):
            assert look(function) == look(function.__wrapped__)


def test_os_system_can_still_be_given_to_a_pool(guarded):
    guarded()
    assert pickle.loads(pickle.dumps(os.system)) is os.system


def test_os_system_does_not_become_a_method(guarded):
    guarded()

    class Shell:
        run = os.system

    assert Shell().run("true") == 0


async def test_requests_that_inherit_each_others_context_do_not_pile_up(guarded):
    """As uvicorn's do, on one connection, once it has paused reading."""
    guarded()
    contexts = [contextvars.copy_context()]

    async def app(*_):
        contexts[0] = contextvars.copy_context()

    serve = servers.with_fresh_scopes(app)
    for _ in range(200):
        await asyncio.create_task(serve({"type": "http"}, None, None), context=contexts[0])
    gc.collect()
    alive = [
        each for each in gc.get_objects() if type(each) is IncomingRequest and not each.run_scopes
    ]
    assert len(alive) < 100
