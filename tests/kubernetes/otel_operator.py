"""A stand-in for the OpenTelemetry operator's webhook, which puts its own folders on PYTHONPATH."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.kubernetes.release import agent_pod
from tests.rig.programs import eventually

AUTO_INSTRUMENTATION = "opentelemetry/instrumentation/auto_instrumentation"


def instrument(container, folder):
    env = container.setdefault("env", [])
    theirs = next((variable for variable in env if variable["name"] == "PYTHONPATH"), None)
    if theirs is None:
        env.append(theirs := {"name": "PYTHONPATH", "value": ""})
    entries = [f"{folder}/{AUTO_INSTRUMENTATION}", theirs["value"], str(folder)]
    theirs["value"] = ":".join(filter(None, entries))


@contextmanager
def operator(cluster, namespace, name, folder, again=False):
    """Webhooks run in the order of their names. With `again` it undoes later ones' ordering."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["content-length"])))
            asked = review.pop("request")
            container = asked["object"]["spec"]["containers"][0]
            instrument(container, folder)
            patch = [{"op": "add", "path": "/spec/containers/0/env", "value": container["env"]}]
            review["response"] = {
                "uid": asked["uid"],
                "allowed": True,
                "patchType": "JSONPatch",
                "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
            }
            seen.append(asked)
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(cluster.certificate, cluster.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        webhook = {
            "name": "operator.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "reinvocationPolicy": "IfNeeded" if again else "Never",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [rule | {"operations": ["CREATE"]}],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(cluster.certificate.read_bytes()).decode(),
            },
        }
        kind = "mutatingwebhookconfigurations"
        cluster.create(None, kind, {"metadata": {"name": name}, "webhooks": [webhook]})
        try:
            plain = agent_pod(None)
            eventually(lambda: cluster.create(namespace, "pods", plain, dryRun="All") and seen)
            yield
        finally:
            cluster.call("DELETE", None, f"{kind}/{name}")
            server.shutdown()
