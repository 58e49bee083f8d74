import json
import os
from contextlib import ExitStack

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from outlay import hooks
from outlay.limits import checked_limits
from outlay.protocol import new_id
from outlay.runtime import runtime
from tests.rig.provider import Provider
from tests.rig.servers import RedisServer, Sidecar

for name in [name for name in os.environ if name.startswith(("OUTLAY_", "OTEL_"))]:
    del os.environ[name]

# Nothing may look beyond loopback.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.stop()


@pytest.fixture
def redis_url(redis_server):
    redis_server.client.flushall()
    return redis_server.url


@pytest.fixture
def sidecar(redis_url):
    """Starts sidecars: `sidecar(policy_yaml, **options)`."""
    with ExitStack() as stack:

        def start(policy="", redis_url=redis_url, **options):
            started = Sidecar(redis_url, policy, **options)
            stack.callback(started.stop)
            return started

        yield start


@pytest.fixture
def guarded(sidecar, monkeypatch):
    """Turns the guard on in this process, inside a fresh run: `guarded(policy_yaml, **limits)`.

    With `run_id=None` no run encloses the process. `via` is a sidecar that is already running.
    """

    def start(policy="", run_id="", via=None, **limits):
        runtime.reset()
        handle = via or sidecar(policy)
        handle.run_id = new_id() if run_id == "" else run_id
        variables = handle.env | {"OUTLAY_RUN_ID": "", "OUTLAY_SCOPE": ""}
        if handle.run_id:
            run = {"kind": "run", "id": handle.run_id, "process": True}
            variables["OUTLAY_RUN_ID"] = handle.run_id
            variables["OUTLAY_SCOPE"] = json.dumps([run | {"limits": checked_limits(limits)}])
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

        def record(run_id=None):
            runtime.client.flush()
            return handle.run(run_id or handle.run_id)

        handle.record = record
        hooks.activate()
        return handle

    yield start
    runtime.reset()
    runtime.memory.takes_additions.clear()  # a later test's provider may get the same port
    hooks.deactivate()


@pytest.fixture
def provider():
    with Provider() as started:
        yield started


@pytest.fixture(scope="session")
def _span_exporter():
    exporter, tracer_provider = InMemorySpanExporter(), TracerProvider()
    tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(tracer_provider)
    return exporter


@pytest.fixture
def spans(_span_exporter):
    _span_exporter.clear()
    return _span_exporter
