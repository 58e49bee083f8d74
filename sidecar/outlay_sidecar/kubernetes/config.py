"""How to guard a pod: the chart's settings, and what the pod's annotations ask for."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes import names
from outlay_sidecar.kubernetes.names import Mode
from outlay_sidecar.kubernetes.pod import Json, own_containers

_ANNOTATIONS = (names.INJECT, names.CONTAINERS, names.PORT, names.METRICS_PORT)
_DEFAULT_PORTS = {names.PORT: "7878", names.METRICS_PORT: "7879"}


class Config(msgspec.Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """The file that the chart writes from its values."""

    image: str
    image_pull_policy: str
    image_pull_secrets: list[Json]
    central_url: str
    webhook_url: str
    listen_address: str
    mode: Mode
    sidecar_namespaces: list[str]
    skip_containers: list[str]
    policy_refresh_seconds: float
    security_context: Json
    init_resources: Json
    sidecar_resources: Json
    sidecar_env: list[Json]

    def allows_sidecar(self, namespace: str) -> bool:
        return any(fnmatchcase(namespace, glob) for glob in self.sidecar_namespaces)

    def skips(self, container: str) -> bool:
        return any(fnmatchcase(container, glob) for glob in self.skip_containers)


def load_config(path: Path) -> Config:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Config)
    except (OSError, msgspec.DecodeError) as error:
        raise ConfigError(f"{path}: {error}") from error


@dataclass(frozen=True)
class PodConfig:
    """One pod's annotations, checked and with the chart's defaults filled in."""

    mode: Mode
    agents: list[Json]  # the pod's own containers that are to be guarded
    port: int
    metrics_port: int


def opted_in(pod: Json) -> bool:
    """Any `outlay.dev/` annotation counts, so that a misspelt one is refused and not ignored."""
    annotations = pod["metadata"].get("annotations", {})
    return annotations.get(names.INJECT) != "false" and any(
        key.startswith(names.PREFIX) for key in annotations
    )


def read_annotations(pod: Json, namespace: str, config: Config) -> PodConfig:
    annotations = _DEFAULT_PORTS | pod["metadata"]["annotations"]
    for key in annotations:
        if key.startswith(names.PREFIX) and key not in (*_ANNOTATIONS, names.GUARDED):
            known = ", ".join(_ANNOTATIONS)
            raise ConfigError(f"the annotation {key} is unknown; the known ones are {known}")
    return PodConfig(
        mode=_mode(annotations.get(names.INJECT), namespace, config),
        agents=_agents(pod, annotations.get(names.CONTAINERS), config),
        port=_port(annotations, names.PORT),
        metrics_port=_port(annotations, names.METRICS_PORT),
    )


def _mode(asked: str | None, namespace: str, config: Config) -> Mode:
    match asked:
        case "true":
            return config.mode if config.allows_sidecar(namespace) else "central"
        case "central":
            return "central"
        case "sidecar" if config.allows_sidecar(namespace):
            return "sidecar"
        case "sidecar":
            raise ConfigError(
                f"the namespace {namespace} is not in the chart's injection.sidecarNamespaces; "
                f"set {names.INJECT}: central"
            )
    found = "missing" if asked is None else repr(asked)
    raise ConfigError(
        f'the annotation {names.INJECT} is {found}; it must be "true", "sidecar", "central" '
        'or "false"'
    )


def _agents(pod: Json, listed: str | None, config: Config) -> list[Json]:
    own = {container["name"]: container for container in own_containers(pod)}
    if listed is None:
        chosen = [name for name in own if not config.skips(name)]
    else:
        chosen = list(dict.fromkeys(listed.replace(",", " ").split()))
    if unknown := [name for name in chosen if name not in own]:
        raise ConfigError(
            f"{names.CONTAINERS} names {', '.join(unknown)}, but the pod has {', '.join(own)}"
        )
    if not chosen:
        raise ConfigError(f"no container would be guarded; name one in {names.CONTAINERS}")
    return [own[name] for name in chosen]


def _port(annotations: dict[str, str], key: str) -> int:
    text = annotations[key]
    if not (text.isdecimal() and len(text) <= 5 and 1024 <= int(text) <= 65535):
        raise ConfigError(f"{key} must be a port from 1024 to 65535, not {text!r}")
    return int(text)
