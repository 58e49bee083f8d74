"""Refuses a pod that cannot be guarded, or whose agents could read Outlay's credentials."""

import re

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes import names
from outlay_sidecar.kubernetes.config import PodConfig
from outlay_sidecar.kubernetes.pod import Json, all_containers, mounted_volumes, own_containers

# Python ignores PYTHONPATH under -I and -E, and skips sitecustomize under -S.
# Flags after the script's name are the script's own, and do not match.
_ISOLATED_PYTHON = re.compile(
    r"\bpython[\d.]{0,5}(?: (?:-[bBdiOPqRsuvx]+|-[XW] ?\S{1,80})){0,20} -[bBdiOPqRsuvx]*[IES]"
)
_ASSIGNED_PYTHONPATH = re.compile(r"(?<![\w{])PYTHONPATH=(\S*)")
_KEPT_PYTHONPATH = re.compile(r"\$[({]?PYTHONPATH")


def check_pod(pod: Json, pod_config: PodConfig) -> None:
    if pod["spec"].get("os", {}).get("name") == "windows":
        raise ConfigError("only Linux pods can be guarded")
    for container in own_containers(pod):
        if private := mounted_volumes(container) & {names.IDENTITY_VOLUME, names.STATE_VOLUME}:
            raise ConfigError(
                f"container {container['name']} mounts {min(private)}, which is Outlay's alone"
            )
    for agent in pod_config.agents:
        _check_agent(agent)
    if pod_config.mode == "sidecar":
        _check_isolation(pod)
        _check_ports(pod, pod_config)


def _check_agent(agent: Json) -> None:
    name = agent["name"]
    if any(variable["name"] == "OUTLAY_ADMIN_TOKEN" for variable in agent.get("env", [])):
        raise ConfigError(
            f"container {name} is given OUTLAY_ADMIN_TOKEN, with which it could raise its own "
            "budget; remove the variable"
        )
    for mount in agent.get("volumeMounts", []):
        if mount["name"] != names.PAYLOAD_VOLUME and (
            f"{mount['mountPath']}/".startswith(f"{names.PAYLOAD}/")
        ):
            raise ConfigError(
                f"container {name} mounts {mount['name']} at {mount['mountPath']}, "
                f"and Outlay needs {names.PAYLOAD}; mount it elsewhere"
            )
    command = " ".join([*agent.get("command", []), *agent.get("args", [])])
    if isolated := _ISOLATED_PYTHON.search(command):
        raise ConfigError(
            f"container {name} runs `{isolated[0]}`, which would skip the guard; "
            "remove -I, -E and -S"
        )
    if not all(map(_KEPT_PYTHONPATH.search, _ASSIGNED_PYTHONPATH.findall(command))):
        raise ConfigError(
            f"container {name}'s command replaces PYTHONPATH, which would drop the guard; "
            "set it under env, or write PYTHONPATH=$PYTHONPATH:..."
        )


def _check_isolation(pod: Json) -> None:
    shared_processes = "lets an agent read the sidecar's credentials"
    dangers = {
        "shareProcessNamespace": shared_processes,
        "hostPID": shared_processes,
        "hostNetwork": "would open the sidecar to the whole node",
    }
    for field, danger in dangers.items():
        if pod["spec"].get(field):
            raise ConfigError(f"{field} {danger}; set {names.INJECT}: central")


def _check_ports(pod: Json, pod_config: PodConfig) -> None:
    taken = {
        port["containerPort"]: f"container {container['name']}"
        for container in all_containers(pod)
        if container["name"] != names.SIDECAR_CONTAINER
        for port in container.get("ports", [])
    }
    for key, port in ((names.PORT, pod_config.port), (names.METRICS_PORT, pod_config.metrics_port)):
        if port in taken:
            raise ConfigError(f"port {port} is taken by {taken[port]}; choose another with {key}")
        taken[port] = key
