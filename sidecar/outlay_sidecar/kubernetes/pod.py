"""Reads a pod's manifest: its containers, and the workload that it belongs to."""

from dataclasses import dataclass
from typing import Any

from outlay_sidecar.kubernetes import names

Json = dict[str, Any]

# OpenTelemetry defines a `k8s.KIND.name` attribute for each of these.
_KINDS_WITH_ATTRIBUTE = {"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob"}


def all_containers(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", []), *pod["spec"].get("containers", [])]


def own_containers(pod: Json) -> list[Json]:
    """The containers that the webhook did not add."""
    return [container for container in all_containers(pod) if not _is_injected(container)]


def _is_injected(container: Json) -> bool:
    """A name is not proof enough: only Outlay's containers also write to one of its volumes."""
    return container["name"].startswith("outlay-") and any(
        mount["name"] in (names.PAYLOAD_VOLUME, names.STATE_VOLUME) and not mount.get("readOnly")
        for mount in container.get("volumeMounts", [])
    )


def mounted_volumes(container: Json) -> set[str]:
    return {mount["name"] for mount in container.get("volumeMounts", [])}


def find_variable(container: Json, name: str) -> Json | None:
    """The last variable of this name, which is the one that the kubelet uses."""
    variables: list[Json] = container.get("env", [])
    return next((variable for variable in reversed(variables) if variable["name"] == name), None)


@dataclass(frozen=True)
class Workload:
    """A pod's outermost owner, such as a Deployment."""

    name: str
    attributes: dict[str, str]
    run_id: str | None  # set if all the workload's pods are one run


def controller_of(resource: Json) -> Json | None:
    owners = resource["metadata"].get("ownerReferences", [])
    return next((owner for owner in owners if owner.get("controller")), None)


def job_of(pod: Json) -> Json | None:
    owner = controller_of(pod)
    return owner if owner and (owner["apiVersion"], owner["kind"]) == ("batch/v1", "Job") else None


def workload_of(pod: Json, namespace: str, job_owner: Json | None) -> Workload:
    """`job_owner` is the controller of the pod's Job, which the pod itself does not record."""
    metadata = pod["metadata"]
    owners = [("Pod", metadata.get("name") or metadata.get("generateName", "").rstrip("-"))]
    if owner := controller_of(pod):
        owners += [(owner["kind"], owner["name"]), *_replica_set_owner(pod, owner)]
    if job_owner:
        owners.append((job_owner["kind"], job_owner["name"]))
    kind, name = owners[-1]
    attributes = {
        "k8s.namespace.name": namespace,
        "k8s.workload.kind": kind,
        "k8s.workload.name": name,
    } | {f"k8s.{kind.lower()}.name": name for kind, name in owners if kind in _KINDS_WITH_ATTRIBUTE}
    # With the uid in it, the id is the same for all pods of a Job and new for the next Job.
    job = job_of(pod)
    return Workload(name, attributes, run_id=f"{job['name']}-{job['uid']}" if job else None)


def _replica_set_owner(pod: Json, owner: Json) -> list[tuple[str, str]]:
    """A ReplicaSet's name is its owner's name plus a hash, which its pods carry as a label."""
    labels = pod["metadata"].get("labels", {})
    hash_labels = {"Deployment": "pod-template-hash", "Rollout": "rollouts-pod-template-hash"}
    return [
        (kind, owner["name"].removesuffix(f"-{labels[label]}"))
        for kind, label in hash_labels.items()
        if owner["kind"] == "ReplicaSet" and label in labels
    ]
