import logging
import subprocess
import sys
import threading

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from outlay_sidecar.telemetry import otlp
from tests.rig.programs import eventually
from tests.telemetry.agents import MODELS, Agent, Page
from tests.telemetry.monitors import Exports, attributes, grpc_receiver, webhook

TRACE, PARENT = "ab" * 16, "cd" * 8
RECEIVERS = {"http/protobuf": webhook, "grpc": grpc_receiver}
POLICY = f"""{MODELS}
approvals: true
budgets:
  - {{name: monthly, scope: standing, window: month, max_cost: 5}}
  - {{name: each, scope: run, max_writes: 1}}
"""


@pytest.fixture(params=RECEIVERS)
def protocol(request, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param)
    return request.param


@pytest.fixture
def exports(protocol, monkeypatch):
    received = Exports()
    monkeypatch.setattr(otlp, "FLUSH_S", 30)
    with RECEIVERS[protocol](received.receive) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        yield received


def as_prometheus(metric):
    """Samples, named by the OpenTelemetry specification's rules for Prometheus."""
    name = metric.name.replace(".", "_")
    if not metric.unit.startswith("{"):
        name += {"": "", "s": "_seconds"}[metric.unit]
    kind = metric.WhichOneof("data")
    for point in getattr(metric, kind).data_points:
        labels = frozenset(attributes(point).items())
        if kind == "histogram":
            yield (f"{name}_count", labels), point.count
            yield (f"{name}_sum", labels), point.sum
        else:
            suffix = "_total" if kind == "sum" and metric.sum.is_monotonic else ""
            yield (name + suffix, labels), getattr(point, point.WhichOneof("value"))


def test_otlp_carries_the_same_metrics_as_the_scrape(exports, sidecar, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=sre")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=test")
    served = sidecar(POLICY)
    eventually(lambda: exports.requests["metrics"])
    agent = Agent(served)
    agent.settle(agent.reserve(10, 10)[0], 1000, 100)
    agent.write(), agent.write(), agent.close(), agent.request_writes()
    page = Page(served)
    served.stop()

    pushed = dict(pair for m in exports.last_metrics.values() for pair in as_prometheus(m))
    assert pushed == {
        (sample.name, frozenset(sample.labels.items())): sample.value
        for sample in page.samples
        if not sample.name.endswith("_bucket")
    }
    [cost] = exports.last_metrics["outlay.cost.charged_usd"].sum.data_points
    assert cost.as_double == 0.0012
    assert 0 < cost.start_time_unix_nano <= cost.time_unix_nano
    resource = attributes(exports.requests["metrics"][-1].resource_metrics[0].resource)
    assert resource["service.name"] == "outlay"
    assert resource["deployment.environment.name"] == "test"
    assert {headers["x-team"] for headers in exports.headers} == {"sre"}


def test_an_exhaustion_is_a_span_and_an_event_in_the_agents_trace(exports, sidecar):
    served = sidecar(POLICY)
    agent = Agent(served, process=True)
    agent.call()
    agent.write()
    agent.write("delete_user", traceparent=f"00-{TRACE}-{PARENT}-01")
    agent.request_writes(reason="a secret plan")
    agent.close(report=False)
    Agent(served, "opened-in-code").close()
    served.stop()

    refusal, run = exports.spans
    assert (refusal.name, refusal.status.code) == ("refuse max_writes", Status.STATUS_CODE_ERROR)
    assert (refusal.trace_id.hex(), refusal.parent_span_id.hex()) == (TRACE, PARENT)
    event, approval = exports.logs
    assert (event.event_name, event.trace_id.hex()) == ("outlay.budget.exhausted", TRACE)
    assert "was refused" in event.body.string_value
    assert attributes(event).items() >= {
        ("outlay.run.id", agent.id),
        ("outlay.budget.name", "each"),
        ("outlay.budget.limit", "max_writes"),
        ("gen_ai.tool.name", "delete_user"),
    }
    assert approval.event_name == "outlay.approval.pending"
    assert "secret" not in str(exports.requests)
    assert run.name == "invoke_workflow support"
    assert attributes(run).items() >= {
        ("outlay.run.id", agent.id),
        ("outlay.run.cost_nanos", 1_200_000),
    }
    assert not [name for name in attributes(run) if name.startswith("gen_ai.usage")]


def test_a_short_outlay_run_exports_before_it_exits(exports, tmp_path, monkeypatch):
    monkeypatch.setenv("OUTLAY_HOME", str(tmp_path))
    program = "import outlay\n@outlay.tool(effect='write')\ndef send(): pass\nsend(); send()"
    command = ["run", "--run-id", "short", "--max-writes", "1", "--", sys.executable, "-c", program]
    result = subprocess.run(
        [sys.executable, "-m", "outlay_sidecar", *command], capture_output=True, text=True
    )
    assert "max_writes" in result.stderr

    [refusals] = exports.last_metrics["outlay.refusals"].sum.data_points
    assert refusals.as_int == 1
    assert [attributes(log)["outlay.run.id"] for log in exports.logs] == ["short"]
    [run] = [span for span in exports.spans if span.name.startswith("invoke_workflow")]
    assert attributes(run)["outlay.run.status"] == "budget_exhausted"


def test_a_hung_collector_holds_up_neither_calls_nor_exit(protocol, sidecar, monkeypatch, caplog):
    asked, released = threading.Event(), threading.Event()

    def hang(*_):
        asked.set()
        released.wait()

    monkeypatch.setattr(otlp, "FLUSH_S", 0.1)
    with RECEIVERS[protocol](hang) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
        try:
            served = sidecar(POLICY)
            assert asked.wait(60)
            agent = Agent(served)
            assert [agent.write(), agent.write()] == ["granted", "exhausted"]
            assert Page(served).total("outlay_refusals_total") == 1
            served.stop()
            assert "The last telemetry was dropped" in caplog.text
        finally:
            released.set()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, {}),
        ({"EXPORTER_OTLP_PROTOCOL": "grpc"}, {}),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "SDK_DISABLED": "TRUE"}, {}),
        ({"EXPORTER_OTLP_LOGS_ENDPOINT": "x"}, {"LOGS": "http"}),
        (
            {
                "EXPORTER_OTLP_ENDPOINT": "x",
                "METRICS_EXPORTER": "none",
                "EXPORTER_OTLP_TRACES_PROTOCOL": "grpc",
            },
            {"TRACES": "grpc", "LOGS": "http"},
        ),
    ],
)
def test_the_standard_variables_choose_the_signals(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    assert otlp.configured_signals() == expected


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "must be http/protobuf or grpc"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "-1", "interval value -1"),
    ],
)
def test_a_bad_variable_is_named_and_budgets_go_on(
    name, value, complaint, sidecar, monkeypatch, caplog
):
    with webhook(Exports().receive) as url, caplog.at_level(logging.WARNING):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        monkeypatch.setenv(name, value)
        served = sidecar(POLICY)
        assert Agent(served).call() == "granted"
        served.stop()
    assert complaint in caplog.text
