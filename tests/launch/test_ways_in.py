"""However the guard gets in, a runaway agent on the real SDK sends only what its cap allows."""

import importlib.util
import json
import os
import shutil
import stat
import sys
import sysconfig
import threading
import venv
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from outlay_sidecar.payload import write_payload
from tests.launch.harness import OUTLAY, RUNAWAY, foreign_python

TWO_REQUESTS = "budgets: [{name: cap, scope: run, max_model_requests: 2}]"
INSTRUMENT = str(Path(sys.executable).with_name("opentelemetry-instrument"))
NO_EXPORT = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}


@pytest.fixture
def agent(shell, provider):
    shell.env |= provider.env
    return shell.write("agent.py", RUNAWAY)


@pytest.fixture
def capped(sidecar):
    return sidecar(TWO_REQUESTS).env


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    """A Python with the OpenAI SDK, and none of Outlay or what the guard needs."""
    return foreign_python(tmp_path_factory.mktemp("foreign"), "openai")


@pytest.fixture(scope="module")
def foreign_with_otel(tmp_path_factory):
    return foreign_python(tmp_path_factory.mktemp("otel"), "openai", "opentelemetry-distro")


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("payload")
    write_payload(folder)
    return folder / "boot"


def assert_stopped_at_two(result, provider):
    assert provider.calls == 2, result.stderr
    assert "outlay: BudgetExhausted" in result.stderr
    assert 'agent.py", line' not in result.stderr
    assert result.returncode == 1


def test_outlay_url_alone(shell, agent, capped, provider):
    assert_stopped_at_two(shell.run(sys.executable, agent, env=capped), provider)


def test_a_line_of_code_guards_an_sdk_that_is_already_loaded(shell, agent, capped, provider):
    line = f"""
import os, openai, outlay
os.environ["OUTLAY_URL"] = {capped["OUTLAY_URL"]!r}
outlay.OutlayInstrumentor().instrument()
outlay.OutlayInstrumentor().instrument()
"""
    agent.write_text(line + RUNAWAY)
    assert_stopped_at_two(shell.run(sys.executable, agent), provider)


@pytest.mark.parametrize(
    ("arguments", "cause"), [("", "OUTLAY_URL is not set"), ("max_cost=2", "not take max_cost")]
)
def test_a_line_of_code_that_would_guard_nothing_fails(shell, arguments, cause):
    program = f"import outlay; outlay.OutlayInstrumentor().instrument({arguments})"
    result = shell.run(sys.executable, "-c", program)
    assert result.returncode == 1
    assert cause in result.stderr


def test_uninstrument_takes_the_guard_out(guarded, provider):
    import openai

    from outlay import BudgetExhausted, OutlayInstrumentor

    guarded(max_model_requests=0)
    client = openai.OpenAI(base_url=provider.url + "/v1", api_key="test")
    with pytest.raises(BudgetExhausted):
        client.chat.completions.create(model="gpt-4o", messages=[])
    OutlayInstrumentor().uninstrument()
    client.chat.completions.create(model="gpt-4o", messages=[])
    assert provider.calls == 1


def add_instrumentor(shell, source):
    """Another package's instrumentor, which the loader finds before Outlay's."""
    shell.write("other/other.py", source)
    shell.write("other/other-1.dist-info/METADATA", "Name: other\nVersion: 1\n")
    shell.write(
        "other/other-1.dist-info/entry_points.txt",
        "[opentelemetry_pre_instrument]\nother = other:start\n",
    )
    return {"PYTHONPATH": str(shell.folder / "other")}


@pytest.mark.parametrize(
    ("flags", "trouble"),
    [
        ([], {}),
        ([], {"OTEL_TRACES_EXPORTER": "no-such-exporter"}),
        ([], {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "*"}),
        ([], {"OTEL_SDK_DISABLED": "true"}),
        ([], "def start(): raise ValueError"),
        ([], "import no_such_module"),
        (["-I"], {}),
    ],
    ids=str,
)
def test_opentelemetry_instrument_whatever_goes_wrong_in_it(
    shell, agent, capped, provider, flags, trouble
):
    env = add_instrumentor(shell, trouble) if isinstance(trouble, str) else trouble
    result = shell.run(INSTRUMENT, sys.executable, *flags, agent, env=capped | NO_EXPORT | env)
    assert_stopped_at_two(result, provider)


def test_opentelemetry_instrument_with_no_sidecar_sends_nothing(shell, agent, provider):
    broken = NO_EXPORT | {"OTEL_TRACES_EXPORTER": "no-such-exporter"}
    result = shell.run(INSTRUMENT, sys.executable, agent, env=broken)
    assert provider.requests == []
    assert "OUTLAY_URL" in result.stderr


def test_opentelemetry_instrument_can_leave_outlay_out(shell, agent, provider):
    env = NO_EXPORT | {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "redis, outlay"}
    assert shell.run(INSTRUMENT, sys.executable, agent, env=env).returncode == 0
    assert provider.calls == 20


def test_the_entry_points_suffice_where_no_pth_file_is_read(shell, agent, capped, provider):
    """As in the operator's images, whose packages are only on PYTHONPATH."""
    venv.create(shell.folder / "bare")
    outlay = Path(importlib.util.find_spec("outlay").origin).parents[1]
    path = {"PYTHONPATH": os.pathsep.join([str(outlay), sysconfig.get_path("purelib")])}
    python = shell.folder / "bare/bin/python"
    result = shell.run(INSTRUMENT, python, agent, env=capped | NO_EXPORT | path)
    assert_stopped_at_two(result, provider)


@pytest.mark.parametrize("way", ["variable", "boot"])
@pytest.mark.parametrize("broken", ["outlay/__init__.py", "outlay/hooks/table.py"])
def test_a_guard_that_cannot_load_ends_the_program(shell, boot, foreign, way, broken):
    shutil.copytree(boot.parent, shell.folder / "copy")
    shell.write(f"copy/lib/{broken}", "raise ImportError('damaged')")
    python, path = (foreign, "copy/boot") if way == "boot" else (sys.executable, "copy/lib")
    env = {"OUTLAY_URL": "unix:///nowhere", "PYTHONPATH": path}
    result = shell.run(python, "-c", "print('unguarded')", env=env)
    assert (result.returncode, result.stdout) == (78, "")
    assert "cannot guard this program: ImportError('damaged')" in result.stderr


def test_outlay_run_in_another_environment(shell, agent, foreign, provider):
    assert shell.run(foreign, "-c", "import outlay").returncode == 1
    result = shell.run(OUTLAY, "run", "--max-model-requests", "2", "--", foreign, agent)
    assert_stopped_at_two(result, provider)


def test_outlay_run_through_that_environment_s_opentelemetry_instrument(
    shell, agent, foreign_with_otel, provider
):
    launcher = "from opentelemetry.instrumentation.auto_instrumentation import run; run()"
    traced = "from opentelemetry import trace; print(type(trace.get_tracer_provider()).__name__)"
    agent.write_text(traced + RUNAWAY)
    command = [foreign_with_otel, "-c", launcher, foreign_with_otel, agent]
    result = shell.run(OUTLAY, "run", "--max-model-requests", "2", *command, env=NO_EXPORT)
    assert_stopped_at_two(result, provider)
    assert result.stdout == "TracerProvider\n"


def test_outlay_run_refuses_flags_that_keep_the_guard_out(shell, agent, foreign, provider):
    result = shell.run(OUTLAY, "run", "--max-cost", "1", foreign, "-uI", agent)
    assert (result.returncode, provider.requests) == (2, [])
    assert "python -I would run unguarded" in result.stderr

    result = shell.run(OUTLAY, "run", "--max-model-requests", "2", sys.executable, "-uI", agent)
    assert_stopped_at_two(result, provider)


def test_the_payload_command_s_folder_guards_any_python(shell, agent, foreign, capped, provider):
    boot = shell.run(OUTLAY, "payload", "guard", umask=0o077).stdout.strip()
    assert_stopped_at_two(shell.run(foreign, agent, env=capped | {"PYTHONPATH": boot}), provider)
    files = list((shell.folder / "guard").glob("*/**/*.py"))
    assert all(file.stat().st_mode & file.parent.stat().st_mode & stat.S_IROTH for file in files)
    assert not list((shell.folder / "guard").rglob("*.so"))


def test_the_program_s_own_packages_and_sitecustomize_win(shell, foreign, boot):
    shell.write("own/sitecustomize.py", "import sys; sys.path.append('late'); MINE = True")
    shell.write("own/h11.py", "MINE = True")
    shell.write("late/wsproto.py", "MINE = True")
    program = "import sitecustomize as s, h11, wsproto; print(s.MINE, h11.MINE, wsproto.MINE)"
    result = shell.run(foreign, "-c", program, env={"PYTHONPATH": f"{boot}:own"})
    assert result.stdout == "True True True\n", result.stderr


def test_the_program_sees_no_new_distribution_or_opentelemetry(shell, foreign, boot):
    program = """
import importlib.metadata, importlib.util
print(sorted(d.name for d in importlib.metadata.distributions()))
print(importlib.util.find_spec("opentelemetry"))
"""
    guarded = shell.run(foreign, "-c", program, env={"PYTHONPATH": str(boot)})
    assert guarded.stdout == shell.run(foreign, "-c", program).stdout != ""


@pytest.fixture
def collector():
    """Takes OTLP over HTTP, and keeps (service, span name) pairs."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
                resource = {a.key: a.value.string_value for a in batch.resource.attributes}
                for scope in batch.scope_spans:
                    server.spans += [(resource["service.name"], span.name) for span in scope.spans]
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans = []
        server.env = {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://127.0.0.1:{server.server_port}"
        }
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_spans_are_exported_for_a_program_that_sets_up_no_tracing(shell, agent, collector):
    shell.run(OUTLAY, "run", "--max-model-requests", "2", sys.executable, agent, env=collector.env)
    assert len([name for service, name in collector.spans if service == "agent"]) == 3


def test_an_endpoint_with_no_sdk_to_export_stops_nothing(
    shell, agent, foreign, collector, provider
):
    result = shell.run(
        OUTLAY, "run", "--max-model-requests", "2", foreign, agent, env=collector.env
    )
    assert_stopped_at_two(result, provider)
    assert result.stderr.count("no spans are exported") == 1


def test_the_service_name_in_the_program_s_code_beats_the_default(shell, agent, provider):
    naming = """
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
trace.set_tracer_provider(TracerProvider(resource=Resource({"service.name": "desk"})))
"""
    agent.write_text(naming + RUNAWAY)
    budget = {"name": "desk", "scope": "run", "match": {"service.name": "desk"}}
    shell.write("policy.yaml", json.dumps({"budgets": [budget | {"max_model_requests": 2}]}))
    result = shell.run(OUTLAY, "run", "--policy", "policy.yaml", sys.executable, agent)
    assert_stopped_at_two(result, provider)
