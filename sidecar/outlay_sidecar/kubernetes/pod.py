"""The workload that a pod belongs to, as attributes and as a run."""

from dataclasses import dataclass

from outlay_sidecar.kubernetes.names import Json

_KINDS_WITH_AN_ATTRIBUTE = {
    "Deployment",
    "ReplicaSet",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "CronJob",
}


@dataclass(frozen=True)
class Workload:
    name: str
    attributes: dict[str, str]
    run_id: str | None


def controller_of(resource: Json) -> Json | None:
    owners = resource["metadata"].get("ownerReferences", [])
    return next((owner for owner in owners if owner.get("controller")), None)


def job_of(pod: Json) -> Json | None:
    owner = controller_of(pod)
    return owner if owner and (owner["apiVersion"], owner["kind"]) == ("batch/v1", "Job") else None


def describe(pod: Json, namespace: str, job_owner: Json | None) -> Workload:
    """`job_owner` is the controller of the pod's Job, which the pod itself does not record."""
    metadata = pod["metadata"]
    lineage = [("Pod", metadata.get("name") or metadata.get("generateName", "").rstrip("-"))]
    if owner := controller_of(pod):
        lineage += [(owner["kind"], owner["name"]), *_replica_set_owner(pod, owner)]
    if job_owner:
        lineage.append((job_owner["kind"], job_owner["name"]))
    kind, name = lineage[-1]
    attributes = {
        "k8s.namespace.name": namespace,
        "k8s.workload.kind": kind,
        "k8s.workload.name": name,
    } | {
        f"k8s.{kind.lower()}.name": name
        for kind, name in lineage
        if kind in _KINDS_WITH_AN_ATTRIBUTE
    }
    # Every pod of a Job shares its uid. A new Job of the same name has another.
    job = job_of(pod)
    return Workload(name, attributes, run_id=f"{job['name']}-{job['uid']}" if job else None)


def _replica_set_owner(pod: Json, owner: Json) -> list[tuple[str, str]]:
    """A ReplicaSet is named for its owner, plus the hash that its pods carry as a label."""
    labels = pod["metadata"].get("labels", {})
    hash_labels = {"Deployment": "pod-template-hash", "Rollout": "rollouts-pod-template-hash"}
    return [
        (kind, owner["name"].removesuffix(f"-{labels[label]}"))
        for kind, label in hash_labels.items()
        if owner["kind"] == "ReplicaSet" and label in labels
    ]
