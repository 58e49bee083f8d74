"""Pods that the real API server admitted through the real webhook, run as local processes."""

import json
import re
import signal
import ssl

import httpx2
import pytest

from tests.kubernetes.control_plane import Refused
from tests.kubernetes.images import AGENT, OUTLAY
from tests.kubernetes.otel_operator import operator
from tests.kubernetes.release import ROOT, agent_pod, runaway_pod
from tests.launch.harness import link_packages
from tests.rig.programs import eventually

pytestmark = pytest.mark.usefixtures("release")


def assert_stopped(pod, provider, calls=3, container="agent"):
    assert pod.run(container) != 0
    assert "BudgetExhausted" in pod.log(container), pod.log(container)
    assert provider.calls == calls


def workload(name, template):
    template["metadata"] = template["metadata"] | {"labels": {"app": name}, "generateName": None}
    return {"metadata": {"name": name}, "spec": {"template": template}}


def deployment(name, template):
    manifest = workload(name, template)
    manifest["spec"]["selector"] = {"matchLabels": {"app": name}}
    return manifest


@pytest.mark.parametrize("mode", ["sidecar", "central"])
def test_one_annotation_stops_an_agent(cluster, release, namespace, node, provider, mode):
    existing = deployment("support", runaway_pod(provider, None))
    existing["spec"]["replicas"] = 0
    cluster.create(namespace, "deployments", existing)
    opt_in = {"metadata": {"annotations": agent_pod(mode)["metadata"]["annotations"]}}
    patch = json.dumps({"spec": {"replicas": 1, "template": opt_in}})
    cluster.run("kubectl", "-n", namespace, "patch", "deployment", "support", "-p", patch)
    pod = node.start(*cluster.pods(namespace, "app=support"))

    assert_stopped(pod, provider)
    assert ("outlay-sidecar" in pod.containers) == (mode == "sidecar")
    counters = [json.dumps(budget) for budget in release.read("/v1/budgets").json()["budgets"]]
    assert any(namespace in counter and '"support"' in counter for counter in counters)

    tokens, password = release.secret("tokens"), release.secret("redis")["password"]
    assert tokens["token"] not in json.dumps(pod.manifest)
    within_reach = json.dumps([pod.manifest, pod.env("agent")]).encode()
    within_reach += b"".join(path.read_bytes() for path in pod.visible_files("agent"))
    identity = (pod.volumes["outlay-identity"] / "token").read_text()
    for secret in (tokens["admin-token"], password, identity):
        assert secret.encode() not in within_reach
    assert not cluster.names(namespace, "secrets")


def test_the_sidecar_shows_the_network_only_its_probes(cluster, release, namespace, node, provider):
    pod = node.start(cluster.create(namespace, "pods", runaway_pod(provider)))
    sidecar, api = pod.containers["outlay-sidecar"], pod.env("agent")["OUTLAY_URL"]
    outside = f"http://127.0.0.1:{sidecar['ports'][0]['containerPort']}"
    assert_stopped(pod, provider)

    assert pod.passes("outlay-sidecar", sidecar["livenessProbe"])
    assert httpx2.post(f"{outside}/v1/reserve", json={}).status_code == 404
    assert httpx2.get(f"{api}/v1/runs").status_code == 401

    ledger_gauge = "outlay_standing_spent"
    eventually(lambda: ledger_gauge in release.read("/metrics").text, 60)
    metrics = httpx2.get(f"{outside}/metrics").text
    assert "outlay_" in metrics
    assert ledger_gauge not in metrics

    pod.processes["outlay-sidecar"].send_signal(signal.SIGTERM)
    assert pod.processes["outlay-sidecar"].wait(60) == 0


def test_a_jobs_retries_are_one_run(cluster, release, namespace, node, provider):
    template = runaway_pod(provider, "central")
    template["spec"]["restartPolicy"] = "Never"
    cronjob = {"schedule": "@daily", "jobTemplate": workload("report", template)}
    cluster.create(namespace, "cronjobs", {"metadata": {"name": "nightly"}, "spec": cronjob})
    cluster.run("kubectl", "-n", namespace, "create", "job", "tonight", "--from=cronjob/nightly")
    first = node.start(*cluster.pods(namespace, "app=report"))
    assert_stopped(first, provider)

    cluster.call("PATCH", namespace, f"pods/{first.name}/status", {"status": {"phase": "Failed"}})
    pending = {"fieldSelector": "status.phase=Pending"}
    second = node.start(*eventually(lambda: cluster.get(namespace, "pods", **pending)["items"], 90))
    assert_stopped(second, provider)
    run = release.read(f"/v1/runs/{second.env('agent')['OUTLAY_RUN_ID']}").json()
    assert run["spent"]["model_requests"] == 3
    assert "k8s.cronjob.name=nightly" in second.env("agent")["OUTLAY_POD_ATTRIBUTES"]


def test_an_init_container_is_guarded(cluster, namespace, node, provider):
    manifest = agent_pod(name="main")
    manifest["spec"]["initContainers"] = runaway_pod(provider)["spec"]["containers"]
    with pytest.raises(AssertionError, match="BudgetExhausted"):
        node.start(cluster.create(namespace, "pods", manifest))
    assert provider.calls == 3


def test_each_way_to_set_pythonpath_is_kept(cluster, namespace, node, tmp_path):
    app = tmp_path / "app"
    app.mkdir()
    (app / "sitecustomize.py").write_text("print('own sitecustomize')")
    (app / "h11.py").write_text("print('own h11')")  # the payload has one too
    theirs = f"{app}:/more"
    node.images["with-env:1"] = node.images[AGENT] | {"PYTHONPATH": theirs}
    settings = {"metadata": {"name": "paths"}, "data": {"PYTHONPATH": theirs}}
    cluster.create(namespace, "configmaps", settings)
    reference = {"configMapKeyRef": {"name": "paths", "key": "PYTHONPATH"}}
    ways = {
        "value": {"env": [{"name": "PYTHONPATH", "value": theirs}]},
        "value-from": {"env": [{"name": "PYTHONPATH", "valueFrom": reference}]},
        "env-from": {"envFrom": [{"configMapRef": {"name": "paths"}}]},
        "image": {"image": "with-env:1"},
    }
    report = "import sys, h11; print(sys.path[1:3], 'outlay.hooks' in sys.modules)"
    script = f"{report}; import subprocess; subprocess.run([sys.executable, '-c', {report!r}])"
    manifest = agent_pod("central", command=["python", "-u", "-c", script])
    agent = manifest["spec"]["containers"][0]
    manifest["spec"]["containers"] = [agent | way | {"name": name} for name, way in ways.items()]
    pod = node.start(cluster.create(namespace, "pods", manifest))

    parent_and_child = 2 * ["own sitecustomize", "own h11", f"{theirs.split(':')} True"]
    for name in ways:
        assert pod.run(name) == 0, pod.log(name)
        assert pod.log(name).splitlines() == parent_and_child


def test_own_attributes_are_kept_but_cannot_claim_a_namespace(cluster, namespace, node):
    own = "tenant=acme,service.name=billing,k8s.namespace.name=other"
    node.images[AGENT] = node.images[AGENT] | {"OTEL_RESOURCE_ATTRIBUTES": own}
    script = "import json, outlay.settings as s; print(json.dumps(s.resource()))"
    manifest = agent_pod("central", command=["python", "-c", script])
    pod = node.start(cluster.create(namespace, "pods", manifest))

    assert pod.run("agent") == 0
    assert json.loads(pod.log("agent")) == {
        "tenant": "acme",
        "service.name": "billing",
        "k8s.namespace.name": namespace,
        "k8s.workload.kind": "Pod",
        "k8s.workload.name": "agent",
        "k8s.pod.name": pod.name,
        "k8s.container.name": "agent",
    }

    (pod.volumes["outlay-payload"] / "guard/boot/sitecustomize.py").unlink()
    assert pod.run("agent") != 0
    assert pod.log("agent").startswith("outlay: cannot guard this program")


def test_an_image_that_has_outlay_is_guarded_once(cluster, namespace, node, provider):
    manifest = runaway_pod(provider, "central", image=OUTLAY)
    assert_stopped(node.start(cluster.create(namespace, "pods", manifest)), provider)


@pytest.mark.parametrize("name", ["a-before-outlay", "z-after-outlay"])
def test_beside_the_opentelemetry_operator(cluster, namespace, node, provider, tmp_path, name):
    link_packages(tmp_path, "opentelemetry-distro")
    exporters = [
        {"name": f"OTEL_{signal}_EXPORTER", "value": "console" if signal == "TRACES" else "none"}
        for signal in ("TRACES", "METRICS", "LOGS")
    ]
    with operator(cluster, namespace, name, tmp_path):
        manifest = cluster.create(
            namespace, "pods", runaway_pod(provider, "central", env=exporters)
        )
    pod = node.start(manifest)

    assert_stopped(pod, provider)
    assert '"gen_ai.request.model": "gpt-4o"' in pod.log("agent")


def test_a_pod_that_another_webhook_unguards_is_refused(cluster, namespace, tmp_path):
    with (
        operator(cluster, namespace, "z-insists", tmp_path, again=True),
        pytest.raises(Refused, match="would run unguarded"),
    ):
        cluster.create(namespace, "pods", agent_pod())


def test_mistakes_in_opting_in_are_refused(cluster, namespace):
    with pytest.raises(Refused, match=r"outlay\.dev/injcet is unknown"):
        cluster.create(namespace, "pods", agent_pod(None, {"outlay.dev/injcet": "true"}))

    labelled = agent_pod(None)
    labelled["metadata"]["labels"] = {"outlay.dev/inject": "true"}
    with pytest.raises(Refused, match="must be an annotation"):
        cluster.create(namespace, "pods", labelled)

    for name, template in {"plain": agent_pod(None), "opted-in": agent_pod()}.items():
        cluster.create(namespace, "deployments", deployment(name, template))
    on_the_outside = {"metadata": {"annotations": {"outlay.dev/inject": "true"}}}
    cluster.call("PATCH", namespace, "deployments/opted-in", on_the_outside)
    with pytest.raises(Refused, match="Put it in the pod template"):
        cluster.call("PATCH", namespace, "deployments/plain", on_the_outside)

    template = agent_pod(None)
    template["spec"]["restartPolicy"] = "Never"
    cronjob = {"spec": {"schedule": "@daily", "jobTemplate": workload("report", template)}}
    cronjob["metadata"] = on_the_outside["metadata"] | {"name": "nightly"}
    with pytest.raises(Refused, match="Put it in the pod template"):
        cluster.create(namespace, "cronjobs", cronjob)


def test_only_a_sidecars_identity_gets_the_redis_url(cluster, release, namespace):
    elsewhere = cluster.restricted_namespace("guests")
    assert cluster.create(elsewhere, "pods", agent_pod())["metadata"]["labels"] == {
        "outlay.dev/mode": "central"
    }
    trust = ssl.create_default_context(cadata=release.secret("webhook")["ca.crt"])

    def enrol(token):
        url = f"{release.values['webhook']['url']}/enrol/sidecar"
        headers = {"authorization": f"Bearer {token}"} if token else {}
        return httpx2.get(url, headers=headers, verify=trust, timeout=60).status_code

    def token(namespace, audiences, bound=True):
        pod = cluster.create(namespace, "pods", agent_pod())["metadata"]["name"]
        reference = {"apiVersion": "v1", "kind": "Pod", "name": pod} if bound else None
        request = {"spec": {"audiences": audiences, "boundObjectRef": reference}}
        return cluster.create(namespace, "serviceaccounts/default/token", request)["status"][
            "token"
        ]

    assert enrol(token(namespace, ["outlay.dev/sidecar"])) == 200
    assert enrol(token(elsewhere, ["outlay.dev/sidecar"])) == 403
    for refused in (
        None,
        "nonsense",
        release.secret("tokens")["token"],
        token(namespace, []),  # the one that the agent's container has
        token(namespace, ["outlay.dev/central"]),
        token(namespace, ["outlay.dev/sidecar"], bound=False),
    ):
        assert enrol(refused) == 401


def test_the_manual_patch_in_the_docs(cluster, release, namespace, node, provider):
    manual = (ROOT / "docs/kubernetes.md").read_text().partition("## Without the webhook")[2]
    patch = re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]
    patch = patch.replace("registry.example.com/", "")
    patch = patch.replace(":7878", f":{release.values['central']['port']}")
    manifest = deployment("support", runaway_pod(provider, None))
    manifest["spec"]["replicas"] = 0
    cluster.create(namespace, "deployments", manifest)
    for command, stdin in {
        "create secret generic outlay --from-file=token=/dev/stdin": release.secret("tokens")[
            "token"
        ],
        "patch deployment support --patch-file /dev/stdin": patch,
        "scale deployment support --replicas=1": None,
    }.items():
        cluster.run("kubectl", "-n", namespace, *command.split(), stdin=stdin)

    assert_stopped(node.start(*cluster.pods(namespace, "app=support")), provider)
