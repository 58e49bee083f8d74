"""Puts a pod under budget. Applied to its own result, it changes nothing."""

from copy import deepcopy

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes import agents, names
from outlay_sidecar.kubernetes.additions import Additions
from outlay_sidecar.kubernetes.checks import check_fitness
from outlay_sidecar.kubernetes.config import Config
from outlay_sidecar.kubernetes.names import Json
from outlay_sidecar.kubernetes.pod import describe
from outlay_sidecar.kubernetes.wishes import own_containers, read_wishes


def inject(
    original: Json, namespace: str, config: Config, webhook_ca: str, job_owner: Json | None = None
) -> Json:
    """The guarded pod. Raises ConfigError for one that has to be refused."""
    pod = deepcopy(original)
    wishes = read_wishes(pod, namespace, config)
    check_fitness(pod, wishes)

    additions = Additions(config, wishes, namespace, webhook_ca)
    _put_first(pod, additions.init_containers())
    _add_missing(pod["spec"], "volumes", additions.volumes())
    _add_missing(pod["spec"], "imagePullSecrets", config.image_pull_secrets)

    url = f"http://127.0.0.1:{wishes.port}" if wishes.mode == "sidecar" else config.central_url
    workload = describe(pod, namespace, job_owner)
    for agent in wishes.agents:
        agents.guard(agent, url, workload)

    metadata = pod["metadata"]
    metadata["annotations"][names.GUARDED] = ",".join(agent["name"] for agent in wishes.agents)
    metadata.setdefault("labels", {})[names.MODE_LABEL] = wishes.mode
    return pod


def json_patch(original: Json, pod: Json) -> list[Json]:
    return [
        {"op": "add", "path": f"/{section}/{field}", "value": value}
        for section in ("metadata", "spec")
        for field, value in pod[section].items()
        if value != original[section].get(field)
    ]


def _put_first(pod: Json, ours: list[Json]) -> None:
    """Ahead of the pod's init containers, which may be agents too.

    One that is already there stays as it is, with whatever other webhooks have done to it.
    """
    names = {container["name"] for container in ours}
    if clashes := names & {container["name"] for container in own_containers(pod)}:
        raise ConfigError(f"Outlay needs the container name {min(clashes)}; rename yours")
    present = pod["spec"].get("initContainers", [])
    by_name = {container["name"]: container for container in present}
    pod["spec"]["initContainers"] = [
        *(by_name.get(container["name"], container) for container in ours),
        *(container for container in present if container["name"] not in names),
    ]


def _add_missing(spec: Json, field: str, wanted: list[Json]) -> None:
    present = {item.get("name") for item in spec.get(field, [])}
    if missing := [item for item in wanted if item["name"] not in present]:
        spec[field] = [*spec.get(field, []), *missing]
