"""Installing, upgrading and uninstalling, with pods running throughout."""

import ssl
import subprocess

import httpx2
import pytest
import redis

from tests.kubernetes.control_plane import Refused
from tests.kubernetes.release import Release, agent_pod, run_budget, runaway_pod
from tests.rig.programs import eventually
from tests.rig.servers import RedisServer

SECRETS = ("tokens", "redis", "webhook")


@pytest.fixture
def release(cluster, node):
    installed = Release(cluster, node)
    yield installed
    installed.helm("uninstall", "outlay", "--ignore-not-found")


def generations(release):
    kinds = ("deployments", "statefulsets")
    items = [
        item for kind in kinds for item in release.cluster.get(release.namespace, kind)["items"]
    ]
    return {item["metadata"]["name"]: item["metadata"]["generation"] for item in items}


def calls_allowed(pod, provider):
    before = provider.calls
    assert pod.run("agent") != 0
    assert "BudgetExhausted" in pod.log("agent"), pod.log("agent")
    return provider.calls - before


def test_upgrade_uninstall_and_reinstall(cluster, release, namespace, node, provider):
    release.deploy(policy={"budgets": [run_budget(2)]})
    release.start("redis", "central", "webhook")
    for name, pod in release.pods.items():
        probes = [value for key, value in pod.containers[name].items() if key.endswith("Probe")]
        assert [pod.passes(name, probe) for probe in probes] in ([True] * 2, [True] * 3)
    assert release.secret("tokens")["admin-token"] not in str(
        release.pods["webhook"].env("webhook")
    )
    store = redis.Redis(
        port=release.values["redis"]["port"], password=release.secret("redis")["password"]
    )
    assert store.config_get("appendonly", "appendfsync", "maxmemory-policy") == {
        "appendonly": "yes",
        "appendfsync": "always",
        "maxmemory-policy": "noeviction",
    }
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(port=release.values["redis"]["port"], retry=None).ping()

    run_id = [{"name": "OUTLAY_RUN_ID", "value": "long"}]
    pod = node.start(cluster.create(namespace, "pods", runaway_pod(provider, env=run_id)))
    assert calls_allowed(pod, provider) == 2

    # A new policy reaches the running sidecar, and nothing else changes.
    before = [release.secret(name) for name in SECRETS], generations(release)
    release.deploy(policy={"budgets": [run_budget(5)]})
    assert ([release.secret(name) for name in SECRETS], generations(release)) == before
    release.pods["webhook"].sync_volumes()
    assert eventually(lambda: calls_allowed(pod, provider), 90) == 3

    # The running sidecar finds the reinstalled webhook, and its run's count is still there.
    release.stop()
    release.helm("uninstall", "outlay")
    assert not generations(release)
    assert not cluster.names(None, "mutatingwebhookconfigurations")
    eventually(lambda: not cluster.names(release.namespace, "pods"), 90)
    assert cluster.names(release.namespace, "persistentvolumeclaims") == {"data-outlay-redis-0"}
    release.deploy(policy={"budgets": [run_budget(6)]})
    assert [release.secret(name) for name in SECRETS] == before[0]
    release.start("redis", "webhook")
    assert eventually(lambda: calls_allowed(pod, provider), 90) == 1

    # Without the webhook, only new pods that opt in are held up.
    release.pods["webhook"].stop()
    with pytest.raises(Refused, match=r'failed calling webhook "inject\.outlay\.dev"'):
        cluster.create(namespace, "pods", agent_pod())
    for bystander in (agent_pod(None), agent_pod(None, {"other": "x"}), agent_pod("false")):
        assert "initContainers" not in cluster.create(namespace, "pods", bystander)["spec"]
    pod.stop()
    pod.serve("outlay-sidecar")
    assert calls_allowed(pod, provider) == 0


def test_an_outside_redis_and_a_certificate_of_ones_own(
    cluster, release, namespace, node, provider, tmp_path_factory
):
    first, second = (RedisServer(tmp_path_factory.mktemp("redis")) for _ in range(2))
    node.callback(first.stop)
    node.callback(second.stop)
    pem = cluster.certificate.read_text()
    own = {"tls.crt": pem, "ca.crt": pem, "tls.key": cluster.key.read_text()}
    for name, data in {"own": own, "store": {"url": first.url}, "ca": {"ca.crt": pem}}.items():
        cluster.create(
            release.namespace, "secrets", {"metadata": {"name": name}, "stringData": data}
        )
    release.deploy(
        policy={"budgets": [run_budget(2)]},
        externalRedis={"existingSecret": "store", "tlsSecret": "ca"},
        webhook={"tls": {"existingSecret": "own"}},
    )
    assert not cluster.names(release.namespace, "statefulsets")
    release.start("webhook")
    pod = node.start(cluster.create(namespace, "pods", runaway_pod(provider)))
    assert calls_allowed(pod, provider) == 2
    assert (pod.volumes["outlay-state"] / "redis-tls/ca.crt").read_text() == pem

    # The sidecar follows a new URL, as after a change of password, with no restart.
    webhook = release.pods["webhook"]
    cluster.call("PATCH", release.namespace, "secrets/store", {"stringData": {"url": second.url}})
    webhook.stop()
    webhook.serve("webhook")
    eventually(lambda: second.client.info("clients")["connected_clients"] > 1, 60)
    assert calls_allowed(pod, provider) == 2
    assert second.client.dbsize() > 1

    # A broken policy is not handed on, so new pods still start, under the last good one.
    release.deploy(policy={"budgets": [run_budget(-1)]})
    webhook.sync_volumes()
    eventually(lambda: "Pods keep the last good policy" in webhook.log("webhook"))
    later = node.start(cluster.create(namespace, "pods", runaway_pod(provider)))
    assert calls_allowed(later, provider) == 2

    # A renewed certificate is served with no restart.
    renew = f"openssl req -x509 -key {cluster.key} -subj /CN=renewed -days 1"
    renewed = subprocess.check_output(renew.split(), text=True)
    cluster.call("PATCH", release.namespace, "secrets/own", {"stringData": {"tls.crt": renewed}})
    webhook.sync_volumes()
    address = ("127.0.0.1", release.values["webhook"]["port"])
    eventually(lambda: ssl.get_server_certificate(address) == renewed)

    not_a_review = httpx2.post(f"{release.values['webhook']['url']}/mutate", json={}, verify=False)
    assert (not_a_review.status_code, "AdmissionReview" in not_a_review.text) == (400, True)
