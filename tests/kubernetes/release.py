"""The chart, installed in the test cluster, with its pods running locally."""

import json
from pathlib import Path

import httpx2

from tests.kubernetes.control_plane import Refused
from tests.kubernetes.node import read_secret
from tests.rig.programs import eventually, free_port

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/outlay"


class Release:
    def __init__(self, cluster, node):
        self.cluster, self.node = cluster, node
        self.namespace = cluster.restricted_namespace("outlay")
        webhook_port = free_port()
        self.values = {
            "listenAddress": "127.0.0.1",
            "central": {"port": free_port()},
            "redis": {"port": free_port()},
            "webhook": {"port": webhook_port, "url": f"https://127.0.0.1:{webhook_port}"},
            "injection": {"policyRefreshSeconds": 0.2},
        }
        self.pods = {}

    def deploy(self, **values):
        """Installs or upgrades. The namespace warns of any pod that is not restricted."""
        for key, value in values.items():
            self.values[key] = self.values.get(key, {}) | value
        done = self.helm("upgrade", "--install", "outlay", CHART, "-f", "-", stdin=self.values)
        assert "PodSecurity" not in done.stderr

    def helm(self, *arguments, stdin=None):
        return self.cluster.run("helm", "-n", self.namespace, *arguments, stdin=json.dumps(stdin))

    def start(self, *components):
        for component in components:
            manifest = self.cluster.pods(self.namespace, f"app.kubernetes.io/component={component}")
            self.pods[component] = self.node.start(manifest[0])
            self.pods[component].serve(component)
        if "webhook" in components:
            eventually(self._injects, 60)

    def stop(self):
        for pod in self.pods.values():
            pod.stop()

    def secret(self, suffix):
        return read_secret(self.cluster, self.namespace, f"outlay-{suffix}")

    def read(self, path):
        """From the central Deployment, as its admin."""
        return httpx2.get(
            f"http://127.0.0.1:{self.values['central']['port']}{path}",
            headers={"authorization": f"Bearer {self.secret('tokens')['admin-token']}"},
            timeout=60,
        ).raise_for_status()

    def _injects(self):
        """The API server takes a moment to act on a new webhook and on new policies."""
        try:
            pod = self.cluster.create(self.namespace, "pods", agent_pod(), dryRun="All")
        except Refused:
            return False
        return "initContainers" in pod["spec"]


def agent_pod(mode="true", annotations=None, **container):
    """A pod that meets the restricted profile. Its sidecar's ports are free ones."""
    ours = {"inject": mode, "port": str(free_port()), "metrics-port": str(free_port())}
    ours = {f"outlay.dev/{key}": value for key, value in ours.items()} if mode else {}
    restricted = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    agent = {"name": "agent", "image": "agent:1", "securityContext": restricted} | container
    return {
        "metadata": {"generateName": "agent-", "annotations": ours | (annotations or {})},
        "spec": {"containers": [agent]},
    }


RUNAWAY = """
import openai
client = openai.OpenAI()
for _ in range(20):
    client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])
"""


def runaway_pod(provider, mode="true", first="", env=(), **container):
    """An agent that knows nothing of Outlay and makes twenty calls, after running `first`."""
    keys = [{"name": name, "value": value} for name, value in provider.env.items()]
    command = ["python", "-c", first + RUNAWAY]
    return agent_pod(mode, command=command, env=[*keys, *env], **container)


def run_budget(requests):
    return {"name": "per-run", "scope": "run", "max_model_requests": requests}
