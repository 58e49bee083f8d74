import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from dashboards.generator import FOLDER, files
from outlay_sidecar.policy import load_policy
from tests.rig.programs import require
from tests.telemetry.monitors import DASHBOARDS

SECRETS = {"OUTLAY_TOKEN": "a", "OUTLAY_ADMIN_TOKEN": "b", "GRAFANA_PASSWORD": "c"}
SCHEMA_PACKAGES = ("@grafana/schema@13.2.3", "typescript@7.1.2")

# File provisioning takes the classic format, which the SDK has begun to discourage.
pytestmark = pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")


def committed():
    return {path: path.read_text() for path in FOLDER.glob("*.json")}


def test_the_committed_json_is_what_the_generator_makes():
    assert committed() == files(), "stale: run `python -m dashboards.generator`"


def test_panels_have_advice_and_do_not_overlap():
    for text in committed().values():
        cells = []
        for panel in json.loads(text)["panels"]:
            assert len(panel["description"]) > 60, panel["title"]
            assert panel["datasource"]["uid"] == "${datasource}"
            x, y, w, h = (panel["gridPos"][name] for name in "xywh")
            assert x + w <= 24
            cells += [(column, row) for column in range(x, x + w) for row in range(y, y + h)]
        assert len(cells) == len(set(cells))


@pytest.fixture(scope="module")
def type_errors(tmp_path_factory):
    """Type-checks dashboards, and each panel's options, against Grafana's own definitions."""
    folder = tmp_path_factory.mktemp("schema")
    install = [require("npm"), "install", "--prefix", folder, "--no-package-lock", "--no-audit"]
    subprocess.run([*install, "--ignore-scripts", "--prefer-offline", *SCHEMA_PACKAGES], check=True)

    def check(dashboards):
        source = [Path(__file__).with_name("grafana_types.ts").read_text()]
        for dashboard in dashboards:
            panels = dashboard.pop("panels")
            source.append(f"dashboard({json.dumps(dashboard, indent=1)});")
            source += [f"{panel['type']}({json.dumps(panel, indent=1)});" for panel in panels]
        (folder / "check.ts").write_text("\n".join(source))
        command = [folder / "node_modules/.bin/tsc", "--noEmit", "--skipLibCheck", "check.ts"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        return result.returncode and result.stdout + result.stderr

    return check


def test_the_json_passes_grafanas_schema(type_errors):
    assert not type_errors(map(json.loads, committed().values()))


def test_the_schema_check_catches_mistakes(type_errors):
    text = (FOLDER / "outlay-spend.json").read_text()
    mistakes = {"graphTooltip": "graphToolTip", "graphMode": "grafMode", '"bars"': '"barz"'}
    for right, wrong in mistakes.items():
        text = text.replace(right, wrong)
    errors = type_errors([json.loads(text)])
    assert [wrong for wrong in mistakes.values() if wrong in errors] == list(mistakes.values())


def compose_config(variables):
    command = [require("docker-compose"), "--file", DASHBOARDS / "compose.yaml", "config"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_the_compose_file_is_valid_and_open_to_this_machine_alone():
    result = compose_config(SECRETS)
    assert result.returncode == 0, result.stderr
    services = yaml.safe_load(result.stdout)["services"]
    assert services.keys() == {"redis", "sidecar", "collector", "prometheus", "grafana"}
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        mounts = [each["source"] for each in service["volumes"] if each["type"] == "bind"]
        assert all(Path(source).exists() for source in mounts)
    assert "choose a" in compose_config(SECRETS | {"OUTLAY_TOKEN": ""}).stderr


def test_the_stacks_policy_and_prometheus_configuration_are_valid():
    assert load_policy(DASHBOARDS / "policy" / "policy.yaml").budgets
    config = DASHBOARDS / "prometheus" / "prometheus.yaml"
    subprocess.run([require("promtool"), "check", "config", config], check=True)
