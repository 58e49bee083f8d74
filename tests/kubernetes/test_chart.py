"""What Helm renders, with no cluster."""

import base64
import json
import subprocess

import msgspec
import pytest
import yaml

from outlay_sidecar.kubernetes.config import Config
from outlay_sidecar.policy import PolicySource, parse_policy
from outlay_sidecar.policy.schema import BudgetEntry, PolicyFile
from tests.kubernetes.control_plane import Refused
from tests.kubernetes.release import CHART, ROOT, run_budget
from tests.rig.programs import require


def helm(*arguments, values=None):
    command = [require("helm"), *arguments]
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
    if done.returncode:
        raise Refused(done.stderr)
    return done.stdout


def render(chart=CHART, name="outlay", **values):
    text = helm("template", name, chart, "-n", "ops", "-f", "-", values=values)
    documents = filter(None, yaml.safe_load_all(text))
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in documents}


def policy_text(policy):
    return render(policy=policy)["ConfigMap/outlay-policy"]["data"]["policy.yaml"]


def pod_spec(rendered, name):
    return rendered[name]["spec"]["template"]["spec"]


def test_it_lints():
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART)


def test_a_policy_means_the_same_as_a_mapping_and_as_text():
    text = """
budgets:
  - {name: "on", scope: run, max_cost: 0.0000001, max_input_tokens: 25000000, max_writes: 0}
  - {name: "{{ .Release }}", scope: standing, max_cost_nanos: 1234567890123456, match: {v: "1.10"}}
  - {name: big, scope: run, max_cost: 1234567.89}
fit_output: false"""
    for form in (text, yaml.safe_load(text)):
        assert parse_policy(policy_text(form)) == parse_policy(text)


def test_a_running_sidecar_takes_a_policy_that_got_shorter(tmp_path):
    budgets = [run_budget(1), run_budget(2) | {"name": "second"}]
    (path := tmp_path / "policy.yaml").write_text(policy_text({"budgets": budgets}))
    source = PolicySource(path)
    for policy, count in (({"budgets": budgets[:1]}, 1), (None, 0)):
        path.write_text(policy_text(policy))
        assert source.reload() or source.reload()
        assert len(source.current.budgets) == count


def test_the_schema_knows_the_policys_keys():
    policy = json.loads((CHART / "values.schema.json").read_text())["properties"]["policy"]
    budget = policy["properties"]["budgets"]["items"]
    assert set(policy["propertyNames"]["enum"]) == set(PolicyFile.__struct_fields__)
    assert set(budget["propertyNames"]["enum"]) == set(BudgetEntry.__struct_fields__)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"polcy": {}}, "polcy"),
        ({"policy": {"budgets": [run_budget(1) | {"max_cots": 1}]}}, "max_cots"),
        ({"policy": {"budgets": [run_budget(1) | {"match": {"version": 1.10}}]}}, "/match/version"),
        ({"policy": {"budgets": [run_budget(1) | {"match": {"land": ["se", False]}}]}}, "/land/1"),
        ({"policy": "policy.yaml"}, "/policy"),
        ({"injection": {"mode": "off"}}, "/injection/mode"),
        ({"redis": {"password": "a@b"}}, "/redis/password"),
        ({"externalRedis": {"url": "redis.example.com"}}, "/externalRedis/url"),
        ({"externalRedis": {"url": "redis://a", "existingSecret": "b"}}, "not both"),
        ({"auth": {"token": "x" * 16, "adminToken": "x" * 16}}, "must differ"),
        ({"webhook": {"tls": {"existingSecret": "absent"}}}, "webhook.tls.caBundle"),
    ],
)
def test_bad_values_are_refused(values, cause):
    with pytest.raises(Refused, match=cause):
        render(**values)


@pytest.mark.parametrize("scheme", ["redis", "rediss", "redis+sentinel", "redis+cluster"])
def test_an_outside_redis_url_is_only_in_a_secret(scheme):
    url = f"{scheme}://outlay:hunter2@a.example.com:6379"
    rendered = render(externalRedis={"url": url})
    assert base64.b64decode(rendered["Secret/outlay-redis-url"]["data"]["url"]).decode() == url
    assert "hunter2" not in json.dumps(rendered)
    assert not [name for name in rendered if name.endswith("/outlay-redis")]


def test_with_secrets_of_ones_own_every_rendering_is_the_same():
    values = {
        "auth": {"existingSecret": "a"},
        "redis": {"existingSecret": "b"},
        "webhook": {"tls": {"existingSecret": "c", "caBundle": "PEM"}},
    }
    rendered = render(**values)
    assert rendered == render(**values)
    assert not [name for name in rendered if name.startswith("Secret/")]


def test_the_certificate_is_for_the_webhooks_service(tmp_path):
    rendered = render(name="prod")
    client = rendered["MutatingWebhookConfiguration/prod-outlay.ops"]["webhooks"][0]["clientConfig"]
    service = client["service"]["name"]
    assert rendered[f"Service/{service}"]["spec"]["ports"][0]["port"] == 443
    config = json.loads(rendered[f"ConfigMap/{service}"]["data"]["config.json"])
    assert config["webhookUrl"] == f"https://{service}.ops.svc"

    (tmp_path / "ca").write_bytes(base64.b64decode(client["caBundle"]))
    (tmp_path / "own").write_bytes(
        base64.b64decode(rendered[f"Secret/{service}"]["data"]["tls.crt"])
    )
    # Strict, as Python 3.13 is by default.
    verify = f"verify -x509_strict -CAfile ca -verify_hostname {service}.ops.svc own"
    assert subprocess.run([require("openssl"), *verify.split()], cwd=tmp_path).returncode == 0


def test_selectors_find_their_own_pods_and_no_others():
    rendered = render(name="a-release-whose-name-is-as-long-as-helm-lets-one-be")
    pods = [
        item["spec"]["template"] for item in rendered.values() if "template" in item.get("spec", {})
    ]
    selecting = ("Service", "PodDisruptionBudget", "NetworkPolicy")
    items = [item for item in rendered.values() if item["kind"] in selecting]
    assert len(items) == 8
    for item in items:
        selector = item["spec"].get("selector") or item["spec"]["podSelector"]
        wanted = selector.get("matchLabels", selector).items()
        (pod,) = [pod for pod in pods if wanted <= pod["metadata"]["labels"].items()]
        component = item["metadata"]["labels"]["app.kubernetes.io/component"]
        assert pod["spec"]["containers"][0]["name"] == component
        assert len(item["metadata"]["name"]) <= 63


def test_openshift_can_choose_the_users():
    rendered = render(
        securityContext={"runAsUser": None, "runAsGroup": None},
        redis={"podSecurityContext": None},
    )
    assert "runAsUser" not in json.dumps(rendered)
    config = rendered["ConfigMap/outlay-webhook"]["data"]["config.json"]
    assert msgspec.json.decode(config, type=Config).security_context["runAsNonRoot"]


def test_without_injection_nothing_is_cluster_wide():
    rendered = render(injection={"enabled": False})
    assert {item["metadata"].get("namespace") for item in rendered.values()} == {"ops"}
    assert pod_spec(rendered, "Deployment/outlay")["automountServiceAccountToken"] is False


def test_a_packaged_chart_carries_the_dashboards_and_alerts(tmp_path):
    helm("package", CHART, "-d", tmp_path)
    on = {"enabled": True, "labels": {"release": "prom"}}
    monitoring = {"serviceMonitor": on, "prometheusRule": on, "dashboards": on}
    rendered = render(next(tmp_path.glob("*.tgz")), monitoring=monitoring)

    alerts = yaml.safe_load((ROOT / "dashboards/prometheus/alerts.yaml").read_text())
    assert rendered["PrometheusRule/outlay"]["spec"] == alerts
    maps = [item for item in rendered.values() if "grafana_dashboard" in item["metadata"]["labels"]]
    dashboards = [path.read_text() for path in (ROOT / "dashboards/grafana").glob("*.json")]
    assert (
        sorted(text for item in maps for text in item["data"].values()) == sorted(dashboards) != []
    )

    monitor, service = rendered["ServiceMonitor/outlay"], rendered["Service/outlay"]["metadata"]
    assert monitor["metadata"]["labels"]["release"] == "prom"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["labels"].items()
    assert service["labels"][monitor["spec"]["jobLabel"]] == "outlay"
