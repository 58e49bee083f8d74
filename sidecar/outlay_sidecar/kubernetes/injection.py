"""Rewrites a pod so that its agents are guarded.

The API server may send a pod again after other webhooks have changed it, so injecting a pod that
was already injected must change nothing.
"""

import zlib
from copy import deepcopy
from dataclasses import dataclass
from urllib.parse import quote

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes import names
from outlay_sidecar.kubernetes.checks import check_pod
from outlay_sidecar.kubernetes.config import Config, PodConfig, read_annotations
from outlay_sidecar.kubernetes.pod import (
    Json,
    Workload,
    find_variable,
    mounted_volumes,
    own_containers,
    workload_of,
)

_ENTRY = str(names.PAYLOAD / names.ENTRY)
_POD_NAME = {"name": "OUTLAY_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
_PAYLOAD_MOUNT: Json = {"name": names.PAYLOAD_VOLUME, "mountPath": str(names.PAYLOAD)}
_STATE_MOUNT = {"name": names.STATE_VOLUME, "mountPath": str(names.STATE)}
_IDENTITY_MOUNT = {
    "name": names.IDENTITY_VOLUME,
    "mountPath": str(names.IDENTITY),
    "readOnly": True,
}
_LONGEST_NAME = 63


def inject(
    original: Json, namespace: str, config: Config, webhook_ca: str, job_owner: Json | None = None
) -> Json:
    """Return a guarded copy of the pod, or raise ConfigError if the pod must be refused."""
    pod = deepcopy(original)
    pod_config = read_annotations(pod, namespace, config)
    check_pod(pod, pod_config)

    injected = _Injected(config, pod_config, namespace, webhook_ca)
    _prepend_init_containers(pod, injected.init_containers())
    _add_missing(pod["spec"], "volumes", injected.volumes())
    _add_missing(pod["spec"], "imagePullSecrets", config.image_pull_secrets)

    url = (
        f"http://127.0.0.1:{pod_config.port}"
        if pod_config.mode == "sidecar"
        else config.central_url
    )
    workload = workload_of(pod, namespace, job_owner)
    for agent in pod_config.agents:
        _guard_agent(agent, url, workload)

    metadata = pod["metadata"]
    metadata["annotations"][names.GUARDED] = ",".join(agent["name"] for agent in pod_config.agents)
    metadata.setdefault("labels", {})[names.MODE_LABEL] = pod_config.mode
    return pod


def json_patch(original: Json, pod: Json) -> list[Json]:
    return [
        {"op": "add", "path": f"/{section}/{field}", "value": value}
        for section in ("metadata", "spec")
        for field, value in pod[section].items()
        if value != original[section].get(field)
    ]


def _prepend_init_containers(pod: Json, ours: list[Json]) -> None:
    """Put Outlay's containers ahead of the pod's own init containers, which may be agents too.

    A container from an earlier injection is kept, with whatever other webhooks have done to it.
    """
    our_names = {container["name"] for container in ours}
    if clashes := our_names & {container["name"] for container in own_containers(pod)}:
        raise ConfigError(f"Outlay needs the container name {min(clashes)}; rename yours")
    present = pod["spec"].get("initContainers", [])
    by_name = {container["name"]: container for container in present}
    pod["spec"]["initContainers"] = [
        *(by_name.get(container["name"], container) for container in ours),
        *(container for container in present if container["name"] not in our_names),
    ]


def _add_missing(spec: Json, field: str, wanted: list[Json]) -> None:
    present = {item.get("name") for item in spec.get(field, [])}
    if missing := [item for item in wanted if item["name"] not in present]:
        spec[field] = [*spec.get(field, []), *missing]


@dataclass(frozen=True)
class _Injected:
    """The containers and volumes that Outlay adds to one pod."""

    config: Config
    pod_config: PodConfig
    namespace: str
    webhook_ca: str

    def init_containers(self) -> list[Json]:
        readers = map(self._pythonpath_reader, filter(_inherits_pythonpath, self.pod_config.agents))
        sidecars = [self._sidecar()] if self.pod_config.mode == "sidecar" else []
        return [self._setup(), *readers, *sidecars]

    def volumes(self) -> list[Json]:
        token = {"audience": names.audience(self.pod_config.mode), "path": "token"}
        volumes: list[Json] = [
            {"name": names.PAYLOAD_VOLUME, "emptyDir": {}},
            {
                "name": names.IDENTITY_VOLUME,
                "projected": {"sources": [{"serviceAccountToken": token}]},
            },
        ]
        if self.pod_config.mode == "sidecar":
            volumes.append({"name": names.STATE_VOLUME, "emptyDir": {"medium": "Memory"}})
        return volumes

    def _setup(self) -> Json:
        setup: Json = self._container(names.SETUP_CONTAINER) | {
            "command": ["outlay", "pod-setup", str(names.PAYLOAD)],
            "volumeMounts": [_PAYLOAD_MOUNT],
        }
        if self.pod_config.mode == "central":
            setup["env"] = self._webhook_env()
            setup["volumeMounts"].append(_IDENTITY_MOUNT)
        return setup

    def _pythonpath_reader(self, agent: Json) -> Json:
        """A container with the agent's image and variables that writes its PYTHONPATH to a file.

        It uses the static shell in Outlay's volume, since the image may have no shell.
        """
        shell = str(names.PAYLOAD / names.SHELL)
        script = 'printf %s "$PYTHONPATH" >"$0"'
        pythonpath = find_variable(agent, "PYTHONPATH")
        return self._container(_reader_name(agent)) | {
            "image": agent.get("image"),
            "imagePullPolicy": agent.get("imagePullPolicy"),
            "command": [shell, "sh", "-c", script, _inherited_file(agent)],
            "env": [dict(pythonpath)] if pythonpath else [],
            "envFrom": agent.get("envFrom", []),
            "volumeMounts": [_PAYLOAD_MOUNT],
        }

    def _sidecar(self) -> Json:
        config, metrics_port = self.config, self.pod_config.metrics_port
        identity = _format_attributes({"k8s.namespace.name": self.namespace})
        env: list[Json] = [
            _POD_NAME,
            {"name": "OTEL_RESOURCE_ATTRIBUTES", "value": identity},
            *self._webhook_env(),
            *config.sidecar_env,
        ]
        # It has no readiness probe, or a Redis outage would take the pod out of its Services.
        return self._container(names.SIDECAR_CONTAINER) | {
            "restartPolicy": "Always",
            "command": [
                "outlay",
                "pod-sidecar",
                f"--state={names.STATE}",
                f"--port={self.pod_config.port}",
                f"--metrics-host={config.listen_address}",
                f"--metrics-port={metrics_port}",
                f"--refresh-seconds={config.policy_refresh_seconds}",
            ],
            "env": list({variable["name"]: variable for variable in env}.values()),
            "ports": [{"name": names.METRICS_PORT_NAME, "containerPort": metrics_port}],
            "startupProbe": _probe("/readyz", metrics_port, period_seconds=1, failures=180),
            "livenessProbe": _probe("/healthz", metrics_port, period_seconds=10, failures=3),
            "resources": config.sidecar_resources,
            "volumeMounts": [_STATE_MOUNT, _IDENTITY_MOUNT],
        }

    def _container(self, name: str) -> Json:
        return {
            "name": name,
            "image": self.config.image,
            "imagePullPolicy": self.config.image_pull_policy,
            "securityContext": self.config.security_context,
            "resources": self.config.init_resources,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }

    def _webhook_env(self) -> list[Json]:
        return [
            {"name": "OUTLAY_WEBHOOK_URL", "value": self.config.webhook_url},
            {"name": "OUTLAY_WEBHOOK_CA", "value": self.webhook_ca},
            {"name": "OUTLAY_IDENTITY_FILE", "value": str(names.IDENTITY / "token")},
        ]


def _reader_name(agent: Json) -> str:
    name = f"outlay-path-{agent['name']}"
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 8]}{zlib.crc32(name.encode()):08x}"


def _probe(path: str, port: int, period_seconds: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": port},
        "periodSeconds": period_seconds,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _guard_agent(agent: Json, url: str, workload: Workload) -> None:
    """Give one of the pod's own containers Outlay's variables and a read-only mount."""
    attributes = workload.attributes | {"k8s.container.name": agent["name"]}
    _set_variable(agent, {"name": "PYTHONPATH", "value": _guarded_pythonpath(agent)})
    _set_variable(agent, {"name": "OUTLAY_URL", "value": url})
    _set_variable(agent, _POD_NAME)
    # Setting OTEL_RESOURCE_ATTRIBUTES here would hide a value from the image or from envFrom.
    # So these two are set instead, and pod_sitecustomize.py merges all three.
    service = f"service.name={quote(workload.name)}"
    _set_variable(agent, {"name": "OUTLAY_DEFAULT_ATTRIBUTES", "value": service})
    _set_variable(agent, {"name": "OUTLAY_POD_ATTRIBUTES", "value": _format_attributes(attributes)})
    if workload.run_id and not find_variable(agent, "OUTLAY_RUN_ID"):
        _set_variable(agent, {"name": "OUTLAY_RUN_ID", "value": workload.run_id})
    if names.PAYLOAD_VOLUME not in mounted_volumes(agent):
        agent.setdefault("volumeMounts", []).append(_PAYLOAD_MOUNT | {"readOnly": True})


def _inherits_pythonpath(agent: Json) -> bool:
    """Whether its PYTHONPATH comes from valueFrom, envFrom or the image, and so is unknown here."""
    return _inherited_file(agent) in _guarded_pythonpath(agent).split(":")


def _inherited_file(agent: Json) -> str:
    return str(names.PAYLOAD / names.INHERITED / agent["name"])


def _format_attributes(attributes: dict[str, str]) -> str:
    pairs = [f"{key}={quote(value)}" for key, value in attributes.items()]
    return ",".join([*pairs, f"k8s.pod.name=$({_POD_NAME['name']})"])


def _guarded_pythonpath(agent: Json) -> str:
    """Outlay's folder goes first, even if another webhook has since put its own there."""
    variable = find_variable(agent, "PYTHONPATH")
    if variable is None or "valueFrom" in variable:
        # pod_sitecustomize.py replaces the second entry with the contents of that file.
        return f"{_ENTRY}:{_inherited_file(agent)}"
    theirs = variable["value"].split(":") if variable.get("value") else []
    return ":".join([_ENTRY, *(entry for entry in theirs if entry != _ENTRY)])


def _set_variable(container: Json, variable: Json) -> None:
    """An existing variable keeps its position, since `$(NAME)` refers only to earlier ones."""
    if existing := find_variable(container, variable["name"]):
        existing.clear()
        existing.update(variable)
    else:
        container.setdefault("env", []).append(dict(variable))
