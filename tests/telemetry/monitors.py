"""What receives telemetry: real Prometheus and Alertmanager, a webhook, and OTLP receivers."""

import subprocess
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import httpx2
import yaml
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.rig.programs import eventually, free_port, require

DASHBOARDS = Path(__file__).parents[2] / "dashboards"
DOCS = DASHBOARDS.parent / "docs"
ALERTS = DASHBOARDS / "prometheus" / "alerts.yaml"


@contextmanager
def _server(program, folder, config, *flags):
    port = free_port()
    path = folder / f"{program}.yaml"
    path.write_text(yaml.safe_dump(config))
    command = [require(program), f"--config.file={path}", f"--web.listen-address=127.0.0.1:{port}"]
    with (
        (folder / f"{program}.log").open("w") as log,
        subprocess.Popen([*command, *flags], stderr=log) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client,
    ):

        def is_ready():
            assert process.poll() is None, Path(log.name).read_text()
            try:
                return client.get("/-/ready").is_success
            except httpx2.TransportError:
                return False

        try:
            eventually(is_ready, 60)
            yield client
        finally:
            process.kill()


class Prometheus:
    def __init__(self, client):
        self.client = client

    def query(self, expression, **parameters):
        kind = "query_range" if "step" in parameters else "query"
        reply = self.client.post(f"/api/v1/{kind}", data={"query": expression, **parameters}).json()
        assert reply["status"] == "success", (reply, expression)
        return reply["data"]["result"]

    def wait_for_scrapes(self, targets, after):
        return eventually(
            lambda: len(self.query(f"timestamp(up) > {after} and up == 1")) == targets
        )


@contextmanager
def prometheus(folder, sidecars, alertmanager_port=None):
    def on_loopback(*ports):
        return {"static_configs": [{"targets": [f"127.0.0.1:{port}" for port in ports]}]}

    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "outlay", **on_loopback(*(s.port for s in sidecars))}],
    }
    if alertmanager_port:
        config["alerting"] = {"alertmanagers": [on_loopback(alertmanager_port)]}
    flags = (f"--storage.tsdb.path={folder / 'series'}", "--rules.alert.resend-delay=1s")
    with _server("prometheus", folder, config, *flags) as client:
        yield Prometheus(client)


@contextmanager
def alertmanager(folder, webhook):
    config = {
        "route": {"receiver": "hook", "group_by": ["..."], "group_wait": "0s"},
        "receivers": [{"name": "hook", "webhook_configs": [{"url": webhook}]}],
    }
    flags = (f"--storage.path={folder / 'alerts'}", "--cluster.listen-address=")
    with _server("prometheus-alertmanager", folder, config, *flags) as client:
        yield client.base_url.port


@contextmanager
def webhook(receive):
    """Calls `receive(path, headers, body)` for each POST. Gives its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            receive(self.path, self.headers, self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Exports:
    """Decodes OTLP requests."""

    def __init__(self):
        self.requests = defaultdict(list)
        self.headers = []

    def receive(self, path, headers, body):
        for signal, message in (
            ("metrics", ExportMetricsServiceRequest),
            ("trace", ExportTraceServiceRequest),
            ("logs", ExportLogsServiceRequest),
        ):
            if signal in path:
                self.requests[signal].append(message.FromString(body))
        self.headers.append({name.lower(): value for name, value in headers.items()})

    @property
    def last_metrics(self):
        [resource] = self.requests["metrics"][-1].resource_metrics
        return {m.name: m for scope in resource.scope_metrics for m in scope.metrics}

    @property
    def spans(self):
        resources = [r for request in self.requests["trace"] for r in request.resource_spans]
        return [span for r in resources for scope in r.scope_spans for span in scope.spans]

    @property
    def logs(self):
        resources = [r for request in self.requests["logs"] for r in request.resource_logs]
        return [log for r in resources for scope in r.scope_logs for log in scope.log_records]


def attributes(message):
    return {
        each.key: getattr(each.value, each.value.WhichOneof("value")) for each in message.attributes
    }


@contextmanager
def grpc_receiver(receive):
    class Handler(grpc.GenericRpcHandler):
        def service(self, call):
            def export(body, _):
                receive(call.method, dict(call.invocation_metadata), body)
                return b""

            return grpc.unary_unary_rpc_method_handler(export)

    server = grpc.server(ThreadPoolExecutor(2), [Handler()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.stop(0).wait()
