"""What a pod's annotations ask for."""

from dataclasses import dataclass

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes import names
from outlay_sidecar.kubernetes.config import Config
from outlay_sidecar.kubernetes.names import Json, Mode

_WRITTEN_BY_AUTHORS = (names.INJECT, names.CONTAINERS, names.PORT, names.METRICS_PORT)
_DEFAULT_PORTS = {names.PORT: "7878", names.METRICS_PORT: "7879"}


@dataclass(frozen=True)
class Wishes:
    mode: Mode
    agents: list[Json]  # the pod's own containers that are to be guarded
    port: int
    metrics_port: int


def opted_in(pod: Json) -> bool:
    """Any annotation of ours counts, so that a misspelt one is refused and not overlooked."""
    annotations = pod["metadata"].get("annotations", {})
    return annotations.get(names.INJECT) != "false" and any(
        key.startswith(names.PREFIX) for key in annotations
    )


def read_wishes(pod: Json, namespace: str, config: Config) -> Wishes:
    annotations = _DEFAULT_PORTS | pod["metadata"]["annotations"]
    for key in annotations:
        if key.startswith(names.PREFIX) and key not in (*_WRITTEN_BY_AUTHORS, names.GUARDED):
            known = ", ".join(_WRITTEN_BY_AUTHORS)
            raise ConfigError(f"the annotation {key} is unknown; the known ones are {known}")
    return Wishes(
        mode=_mode(annotations.get(names.INJECT), namespace, config),
        agents=_agents(pod, annotations.get(names.CONTAINERS), config),
        port=_port(annotations, names.PORT),
        metrics_port=_port(annotations, names.METRICS_PORT),
    )


def all_containers(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", []), *pod["spec"].get("containers", [])]


def own_containers(pod: Json) -> list[Json]:
    """Those that the webhook did not add. Its own are told by their name and their volume."""
    return [container for container in all_containers(pod) if not _is_injected(container)]


def mounts(container: Json) -> set[str]:
    return {mount["name"] for mount in container.get("volumeMounts", [])}


def _is_injected(container: Json) -> bool:
    return container["name"].startswith("outlay-") and any(
        mount["name"] in (names.PAYLOAD_VOLUME, names.STATE_VOLUME) and not mount.get("readOnly")
        for mount in container.get("volumeMounts", [])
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
