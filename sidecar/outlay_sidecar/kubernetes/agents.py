"""The changes to a guarded container: some variables and one read-only mount."""

from urllib.parse import quote

from outlay_sidecar.kubernetes import names
from outlay_sidecar.kubernetes.names import Json
from outlay_sidecar.kubernetes.pod import Workload
from outlay_sidecar.kubernetes.wishes import mounts

_ENTRY = str(names.PAYLOAD / names.ENTRY)
POD_NAME = {"name": "OUTLAY_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}


def guard(agent: Json, url: str, workload: Workload) -> None:
    attributes = workload.attributes | {"k8s.container.name": agent["name"]}
    _put(agent, {"name": "PYTHONPATH", "value": _guarded_pythonpath(agent)})
    _put(agent, {"name": "OUTLAY_URL", "value": url})
    _put(agent, POD_NAME)
    # Not OTEL_RESOURCE_ATTRIBUTES, which would hide the one from the image or from envFrom.
    service = f"service.name={quote(workload.name)}"
    _put(agent, {"name": "OUTLAY_DEFAULT_ATTRIBUTES", "value": service})
    _put(agent, {"name": "OUTLAY_POD_ATTRIBUTES", "value": spell_attributes(attributes)})
    if workload.run_id and not find_variable(agent, "OUTLAY_RUN_ID"):
        _put(agent, {"name": "OUTLAY_RUN_ID", "value": workload.run_id})
    if names.PAYLOAD_VOLUME not in mounts(agent):
        agent.setdefault("volumeMounts", []).append(
            {"name": names.PAYLOAD_VOLUME, "mountPath": str(names.PAYLOAD), "readOnly": True}
        )


def inherits_pythonpath(agent: Json) -> bool:
    """Whether only the kubelet can tell its PYTHONPATH: by valueFrom, envFrom or the image."""
    return inherited_file(agent) in _guarded_pythonpath(agent).split(":")


def inherited_file(agent: Json) -> str:
    return str(names.PAYLOAD / names.INHERITED / agent["name"])


def spell_attributes(attributes: dict[str, str]) -> str:
    pairs = [f"{key}={quote(value)}" for key, value in attributes.items()]
    return ",".join([*pairs, f"k8s.pod.name=$({POD_NAME['name']})"])


def find_variable(container: Json, name: str) -> Json | None:
    """Of two variables with one name, the kubelet keeps the later."""
    variables: list[Json] = container.get("env", [])
    return next((variable for variable in reversed(variables) if variable["name"] == name), None)


def _guarded_pythonpath(agent: Json) -> str:
    """Ours goes first, also when another webhook has since put its own there."""
    variable = find_variable(agent, "PYTHONPATH")
    if variable is None or "valueFrom" in variable:
        # A placeholder, which pod_sitecustomize swaps for the contents of that file.
        return f"{_ENTRY}:{inherited_file(agent)}"
    theirs = variable["value"].split(":") if variable.get("value") else []
    return ":".join([_ENTRY, *(entry for entry in theirs if entry != _ENTRY)])


def _put(container: Json, variable: Json) -> None:
    """In place, since `$(NAME)` can only refer to variables further up."""
    if existing := find_variable(container, variable["name"]):
        existing.clear()
        existing.update(variable)
    else:
        container.setdefault("env", []).append(dict(variable))
