"""The containers and volumes that are added to a pod."""

import zlib
from dataclasses import dataclass

from outlay_sidecar.kubernetes import agents, names
from outlay_sidecar.kubernetes.config import Config
from outlay_sidecar.kubernetes.names import Json
from outlay_sidecar.kubernetes.wishes import Wishes

_PAYLOAD_MOUNT = {"name": names.PAYLOAD_VOLUME, "mountPath": str(names.PAYLOAD)}
_STATE_MOUNT = {"name": names.STATE_VOLUME, "mountPath": str(names.STATE)}
_IDENTITY_MOUNT = {
    "name": names.IDENTITY_VOLUME,
    "mountPath": str(names.IDENTITY),
    "readOnly": True,
}
_LONGEST_NAME = 63


@dataclass(frozen=True)
class Additions:
    config: Config
    wishes: Wishes
    namespace: str
    webhook_ca: str

    def init_containers(self) -> list[Json]:
        readers = map(self._reader, filter(agents.inherits_pythonpath, self.wishes.agents))
        sidecars = [self._sidecar()] if self.wishes.mode == "sidecar" else []
        return [self._setup(), *readers, *sidecars]

    def volumes(self) -> list[Json]:
        token = {"audience": names.audience(self.wishes.mode), "path": "token"}
        volumes: list[Json] = [
            {"name": names.PAYLOAD_VOLUME, "emptyDir": {}},
            {
                "name": names.IDENTITY_VOLUME,
                "projected": {"sources": [{"serviceAccountToken": token}]},
            },
        ]
        if self.wishes.mode == "sidecar":
            volumes.append({"name": names.STATE_VOLUME, "emptyDir": {"medium": "Memory"}})
        return volumes

    def _setup(self) -> Json:
        setup: Json = self._container(names.SETUP_CONTAINER) | {
            "command": ["outlay", "pod-setup", str(names.PAYLOAD)],
            "volumeMounts": [_PAYLOAD_MOUNT],
        }
        if self.wishes.mode == "central":
            setup["env"] = self._enrolment_env()
            setup["volumeMounts"].append(_IDENTITY_MOUNT)
        return setup

    def _reader(self, agent: Json) -> Json:
        """Starts the agent's image with the agent's variables, only to write PYTHONPATH down.

        It brings its own static shell, since the image may have none.
        """
        shell = str(names.PAYLOAD / names.SHELL)
        script = 'printf %s "$PYTHONPATH" >"$0"'
        pythonpath = agents.find_variable(agent, "PYTHONPATH")
        return self._container(_reader_name(agent)) | {
            "image": agent.get("image"),
            "imagePullPolicy": agent.get("imagePullPolicy"),
            "command": [shell, "sh", "-c", script, agents.inherited_file(agent)],
            "env": [dict(pythonpath)] if pythonpath else [],
            "envFrom": agent.get("envFrom", []),
            "volumeMounts": [_PAYLOAD_MOUNT],
        }

    def _sidecar(self) -> Json:
        config, metrics_port = self.config, self.wishes.metrics_port
        identity = agents.spell_attributes({"k8s.namespace.name": self.namespace})
        env: list[Json] = [
            agents.POD_NAME,
            {"name": "OTEL_RESOURCE_ATTRIBUTES", "value": identity},
            *self._enrolment_env(),
            *config.sidecar_env,
        ]
        # No readiness probe: a Redis outage must not take the whole pod out of its Services.
        return self._container(names.SIDECAR_CONTAINER) | {
            "restartPolicy": "Always",
            "command": [
                "outlay",
                "pod-sidecar",
                f"--state={names.STATE}",
                f"--port={self.wishes.port}",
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

    def _enrolment_env(self) -> list[Json]:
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
