"""What the webhook makes of a pod, with no cluster."""

import pytest
from msgspec.structs import replace

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes.config import Config, opted_in
from outlay_sidecar.kubernetes.injection import inject, json_patch
from outlay_sidecar.kubernetes.pod import workload_of
from tests.kubernetes.otel_operator import AUTO_INSTRUMENTATION, instrument

CONFIG = Config(
    image="outlay:1",
    image_pull_policy="IfNotPresent",
    image_pull_secrets=[{"name": "ours"}],
    central_url="http://outlay.outlay.svc:7878",
    webhook_url="https://outlay-webhook.outlay.svc",
    listen_address="0.0.0.0",
    mode="sidecar",
    sidecar_namespaces=["team-*"],
    skip_containers=["istio-*"],
    policy_refresh_seconds=5,
    security_context={"runAsNonRoot": True},
    init_resources={},
    sidecar_resources={},
    sidecar_env=[],
)


def pod(annotations=None, spec=None, **agent):
    ours = {"inject": "true"} | (annotations or {})
    return {
        "metadata": {
            "name": "p",
            "annotations": {f"outlay.dev/{key}": value for key, value in ours.items()},
        },
        "spec": {"containers": [{"name": "agent", "image": "agent:1"} | agent]} | (spec or {}),
    }


def injected(original, namespace="team-a", config=CONFIG):
    return inject(original, namespace, config, "CA")


def variables(container):
    return {variable["name"]: variable.get("value") for variable in container.get("env", [])}


def names(items):
    return [item["name"] for item in items]


PYTHONPATHS = {
    "/outlay/pod:/outlay/inherited/agent": [],
    "/outlay/pod": [{"name": "PYTHONPATH"}],
    "/outlay/pod:/app::$(MORE)": [{"name": "PYTHONPATH", "value": "/app::$(MORE)"}],
    "/outlay/pod:/last": [{"name": "PYTHONPATH", "value": path} for path in ("/first", "/last")],
}


@pytest.mark.parametrize("mode", ["sidecar", "central"])
@pytest.mark.parametrize(("expected", "env"), PYTHONPATHS.items())
def test_pythonpath_is_extended_once(mode, expected, env):
    once = injected(pod({"inject": mode}, env=env))
    assert variables(once["spec"]["containers"][0])["PYTHONPATH"] == expected
    assert ("outlay-path-agent" in names(once["spec"]["initContainers"])) == (not env)
    assert json_patch(once, injected(once)) == []


def test_a_second_pass_keeps_other_webhooks_changes_but_goes_first():
    source = {"name": "PYTHONPATH", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "k"}}}
    once = injected(pod(env=[source]))
    instrument(once["spec"]["containers"][0], "/otel")
    once["spec"]["initContainers"][0]["image"] = "mirror/outlay:1"

    twice = injected(once)["spec"]
    assert twice["initContainers"] == once["spec"]["initContainers"]
    assert twice["initContainers"][1]["env"] == [source]
    assert variables(twice["containers"][0])["PYTHONPATH"].split(":") == [
        "/outlay/pod",
        f"/otel/{AUTO_INSTRUMENTATION}",
        "/outlay/inherited/agent",
        "/otel",
    ]


@pytest.mark.parametrize(
    ("annotations", "guarded"),
    [({}, ["migrate", "agent", "outlay-ui"]), ({"containers": "agent, istio-proxy"}, None)],
)
def test_choosing_containers(annotations, guarded):
    guarded = guarded or ["agent", "istio-proxy"]
    original = pod(annotations, {"initContainers": [{"name": "migrate"}]})
    original["spec"]["containers"] += [{"name": "istio-proxy"}, {"name": "outlay-ui"}]
    result = injected(injected(original))

    everything = result["spec"]["initContainers"] + result["spec"]["containers"]
    assert [c["name"] for c in everything if "OUTLAY_URL" in variables(c)] == guarded
    assert result["metadata"]["annotations"]["outlay.dev/guarded"] == ",".join(guarded)
    assert names(result["spec"]["initContainers"])[-2:] == ["outlay-sidecar", "migrate"]


def test_long_container_names_stay_valid_and_distinct():
    containers = [{"name": "a" * 62 + last} for last in "xy"]
    added = names(injected(pod(spec={"containers": containers}))["spec"]["initContainers"])
    assert (len(set(added)), max(map(len, added))) == (4, 63)


def test_a_pod_cannot_point_the_guard_elsewhere():
    result = injected(pod({"port": "9000"}, env=[{"name": "OUTLAY_URL", "value": ""}]))
    assert variables(result["spec"]["containers"][0])["OUTLAY_URL"] == "http://127.0.0.1:9000"


def test_the_default_mode_is_the_charts():
    result = injected(pod(), config=replace(CONFIG, mode="central"))["spec"]
    assert variables(result["containers"][0])["OUTLAY_URL"] == CONFIG.central_url
    assert "outlay-sidecar" not in names(result["initContainers"])


def test_pull_secrets_are_added_to_the_pods_own():
    result = injected(pod(spec={"imagePullSecrets": [{"name": "theirs"}]}))
    assert names(result["spec"]["imagePullSecrets"]) == ["theirs", "ours"]


def test_opting_out():
    assert opted_in(pod())
    assert not opted_in(pod({"inject": "false", "port": "9000"}))
    assert not opted_in({"metadata": {}})


@pytest.mark.parametrize(
    ("original", "cause"),
    [
        (pod({"inject": "yes"}), "is 'yes'; it must be"),
        (pod({"inject": "sidecar"}) | {"namespace": "guests"}, "injection.sidecarNamespaces"),
        (pod({"containers": "agnet"}), "names agnet, but the pod has agent"),
        (pod({"containers": " "}), "no container would be guarded"),
        (pod({"port": "80"}), "from 1024 to 65535"),
        (pod({"port": "7879"}), "choose another with outlay.dev/metrics-port"),
        (pod(ports=[{"containerPort": 7878}]), "taken by container agent"),
        (pod(spec={"hostNetwork": True}), "whole node; set outlay.dev/inject: central"),
        (pod(spec={"hostPID": True}), "sidecar's credentials"),
        (pod(spec={"shareProcessNamespace": True}), "sidecar's credentials"),
        (pod(spec={"os": {"name": "windows"}}), "only Linux"),
        (pod(name="outlay-setup"), "rename yours"),
        (pod(env=[{"name": "OUTLAY_ADMIN_TOKEN"}]), "raise its own budget"),
        (pod(volumeMounts=[{"name": "outlay-state", "mountPath": "/s"}]), "Outlay's alone"),
        (pod(volumeMounts=[{"name": "outlay-identity", "mountPath": "/s"}]), "Outlay's alone"),
        (pod(volumeMounts=[{"name": "data", "mountPath": "/outlay/pod"}]), "mount it elsewhere"),
        (pod(command=["/usr/bin/python3.12", "-uI", "a.py"]), "would skip the guard"),
        (pod(command=["python"], args=["-X", "dev", "-E", "a.py"]), "would skip the guard"),
        (pod(args=["sh", "-c", "cd /app && python -S a.py"]), "would skip the guard"),
        (pod(args=["sh", "-c", "export PYTHONPATH=/app; python a.py"]), "replaces PYTHONPATH"),
    ],
)
def test_refusals_name_their_cause(original, cause):
    with pytest.raises(ConfigError, match=cause):
        injected(original, original.get("namespace", "team-a"))


@pytest.mark.parametrize(
    "command",
    [
        "python -u agent.py -I include",
        "python -m agent -S",
        "python -Wignore::ImportWarning agent.py",
        "PYTHONPATH=$PYTHONPATH:/app python agent.py",
        "PYTHONPATH=/app:${PYTHONPATH} python agent.py",
        "MY_PYTHONPATH=/app python agent.py",
    ],
)
def test_commands_that_keep_the_guard_are_admitted(command):
    result = injected(pod(args=["sh", "-c", command]))
    assert result["metadata"]["annotations"]["outlay.dev/guarded"] == "agent"


@pytest.mark.parametrize(
    ("kind", "name", "labels", "workload"),
    [
        ("ReplicaSet", "web-app-5f6", {"pod-template-hash": "5f6"}, ("Deployment", "web-app")),
        ("ReplicaSet", "web-5f6", {"rollouts-pod-template-hash": "5f6"}, ("Rollout", "web")),
        ("ReplicaSet", "web-5f6", {}, ("ReplicaSet", "web-5f6")),
        ("StatefulSet", "db", {}, ("StatefulSet", "db")),
        ("Job", "report-20270102", {}, ("Job", "report-20270102")),
        ("Workflow", "flow", {}, ("Workflow", "flow")),
    ],
)
def test_the_workload_is_the_pods_outermost_owner(kind, name, labels, workload):
    owner = {"apiVersion": "batch/v1", "kind": kind, "name": name, "uid": "u1", "controller": True}
    found = workload_of(
        {"metadata": {"labels": labels, "ownerReferences": [owner]}}, "team-a", None
    )
    assert (found.attributes["k8s.workload.kind"], found.name) == workload
    assert found.run_id == (f"{name}-u1" if kind == "Job" else None)


def test_an_owners_name_stays_text():
    original = pod()
    owner = {"apiVersion": "v1", "kind": "Odd", "name": "a,tenant=$(KEY)", "controller": True}
    original["metadata"]["ownerReferences"] = [owner]
    env = variables(injected(original)["spec"]["containers"][0])
    assert env["OUTLAY_DEFAULT_ATTRIBUTES"] == "service.name=a%2Ctenant%3D%24%28KEY%29"
    assert "tenant=" not in env["OUTLAY_POD_ATTRIBUTES"]
