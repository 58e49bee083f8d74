"""Real web servers on loopback, each in a thread. Each yields its URL."""

import asyncio
import threading
from contextlib import contextmanager

import hypercorn.asyncio
import uvicorn
from werkzeug.serving import make_server

from tests.rig.programs import bound_socket


@contextmanager
def in_thread(serve, stop):
    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join()


@contextmanager
def under_uvicorn(app):
    with bound_socket() as sock:
        sock.listen()
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
        with in_thread(lambda: server.run([sock]), lambda: setattr(server, "should_exit", True)):
            yield f"http://127.0.0.1:{sock.getsockname()[1]}"


@contextmanager
def under_hypercorn(app):
    sock, config, done = bound_socket(), hypercorn.Config(), threading.Event()
    sock.listen()
    url, config.bind = f"http://127.0.0.1:{sock.getsockname()[1]}", [f"fd://{sock.detach()}"]
    serving = hypercorn.asyncio.serve(
        app, config, shutdown_trigger=lambda: asyncio.to_thread(done.wait)
    )
    with in_thread(lambda: asyncio.run(serving), done.set):
        yield url


@contextmanager
def under_werkzeug(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    with in_thread(lambda: server.serve_forever(0.02), server.shutdown):
        yield f"http://127.0.0.1:{server.port}"
