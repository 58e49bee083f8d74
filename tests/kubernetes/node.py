"""Runs a pod's commands, with its variables, as local processes.

Each volume is a folder, whose path replaces the mount's wherever a container names it. An image
is a set of variables with a PATH. Every Service's name becomes 127.0.0.1.
"""

import base64
import re
import socket
import subprocess
from contextlib import ExitStack, suppress

import httpx2

from tests.rig.programs import eventually


class Node(ExitStack):
    def __init__(self, cluster, folder, images):
        super().__init__()
        self.cluster, self.folder, self.images = cluster, folder, images

    def start(self, manifest):
        """The pod, once its init containers are through and its sidecars have started."""
        pod = LocalPod(self, manifest)
        self.callback(pod.stop)
        pod.sync_volumes()
        for container in manifest["spec"].get("initContainers", []):
            if container.get("restartPolicy") == "Always":
                pod.serve(container["name"])
            else:
                assert pod.run(container["name"]) == 0, pod.log(container["name"])
        return pod


class LocalPod:
    def __init__(self, node, manifest):
        self.node, self.manifest = node, manifest
        self.name, self.namespace = (manifest["metadata"][key] for key in ("name", "namespace"))
        spec = manifest["spec"]
        self.containers = {
            c["name"]: c for c in spec.get("initContainers", []) + spec["containers"]
        }
        self.folder = node.folder / manifest["metadata"]["uid"]
        self.folder.mkdir()
        self.volumes = {
            volume["name"]: node.folder / f"{self.namespace}.{claim['claimName']}"
            if (claim := volume.get("persistentVolumeClaim"))
            else self.folder / volume["name"]
            for volume in spec.get("volumes", [])
        }
        self.processes = {}

    def run(self, name):
        return self.spawn(name).wait(120)

    def serve(self, name):
        process = self.spawn(name)
        container = self.containers[name]
        probe = container.get("startupProbe") or container["readinessProbe"]

        def started():
            assert process.poll() is None, self.log(name)
            return self.passes(name, probe)

        eventually(started, 120)

    def spawn(self, name):
        container, env = self.containers[name], self.env(name)
        command = [*container["command"], *container.get("args", [])]
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                [self._localise(container, _expand(word, env)) for word in command],
                env=env,
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        return self.processes[name]

    def passes(self, name, probe):
        ports = {port["name"]: port["containerPort"] for port in self.containers[name]["ports"]}
        if "exec" in probe:
            done = subprocess.run(probe["exec"]["command"], env=self.env(name), capture_output=True)
            return done.returncode == 0
        target = probe.get("httpGet") or probe["tcpSocket"]
        port = ports.get(target["port"], target["port"])
        with suppress(OSError, httpx2.TransportError):
            socket.create_connection(("127.0.0.1", port)).close()
            return "tcpSocket" in probe or (
                httpx2.get(
                    f"{target['scheme'].lower()}://127.0.0.1:{port}{target['path']}", verify=False
                ).is_success
            )

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def stop(self):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def env(self, name):
        container = self.containers[name]
        declared = {}
        for source in container.get("envFrom", []):
            declared |= self._config_map(source["configMapRef"]["name"])
        for variable in container.get("env", []):
            if "valueFrom" in variable:
                declared[variable["name"]] = self._look_up(variable["valueFrom"])
            else:
                declared[variable["name"]] = _expand(variable.get("value", ""), declared)
        api_server = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.node.cluster.port),
        }
        local = {key: self._localise(container, value) for key, value in declared.items()}
        return self.node.images[container["image"]] | api_server | local

    def visible_files(self, name):
        mounts = self.containers[name]["volumeMounts"]
        paths = (path for mount in mounts for path in self.volumes[mount["name"]].rglob("*"))
        return [path for path in paths if path.is_file()]

    def sync_volumes(self):
        for volume in self.manifest["spec"].get("volumes", []):
            folder = self.volumes[volume["name"]]
            folder.mkdir(exist_ok=True)
            for source in volume.get("projected", {}).get("sources", [volume]):
                for name, text in self._files(source).items():
                    (self.folder / "draft").write_text(text)
                    (self.folder / "draft").replace(folder / name)

    def _files(self, source):
        if "configMap" in source:
            return self._config_map(source["configMap"]["name"])
        if "secret" in source:
            return read_secret(self.node.cluster, self.namespace, source["secret"]["secretName"])
        if token := source.get("serviceAccountToken"):
            spec = {
                "audiences": [token["audience"]] if "audience" in token else [],
                "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": self.name},
            }
            path = f"serviceaccounts/{self.manifest['spec']['serviceAccountName']}/token"
            issued = self.node.cluster.create(self.namespace, path, {"spec": spec})
            return {token["path"]: issued["status"]["token"]}
        return {}

    def _look_up(self, source):
        if ref := source.get("secretKeyRef"):
            return read_secret(self.node.cluster, self.namespace, ref["name"])[ref["key"]]
        if ref := source.get("configMapKeyRef"):
            return self._config_map(ref["name"])[ref["key"]]
        return self.manifest["metadata"][source["fieldRef"]["fieldPath"].removeprefix("metadata.")]

    def _config_map(self, name):
        return self.node.cluster.get(self.namespace, f"configmaps/{name}")["data"]

    def _localise(self, container, text):
        for mount in container.get("volumeMounts", []):
            path = rf"(?:^|(?<=[=:])){re.escape(mount['mountPath'])}(?=/|:|$)"
            text = re.sub(path, str(self.volumes[mount["name"]]), text)
        return re.sub(r"[\w-]+\.[\w-]+\.svc\b", "127.0.0.1", text)


def read_secret(cluster, namespace, name):
    data = cluster.get(namespace, f"secrets/{name}")["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def _expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), text)
