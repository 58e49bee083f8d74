"""A real etcd, API server and controller manager on loopback. There is no node."""

import json
import os
import secrets
import ssl
import subprocess
from contextlib import ExitStack, suppress

import httpx2

from tests.rig.programs import eventually, free_port, require

CONTROLLERS = (
    "deployment,replicaset,statefulset,job,serviceaccount,garbagecollector,"
    "root-ca-certificate-publisher-controller"
)
GROUPS = {
    "deployments": "apps",
    "statefulsets": "apps",
    "jobs": "batch",
    "cronjobs": "batch",
    "mutatingwebhookconfigurations": "admissionregistration.k8s.io",
}


class Refused(Exception):
    pass


class ControlPlane(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.port = folder, free_port()
        self.certificate, self.key = folder / "tls.crt", folder / "tls.key"
        self.kubeconfig = folder / "kubeconfig"
        self._token = secrets.token_hex()

    def start(self):
        for program in ("openssl", "etcd", "kube-apiserver", "kube-controller-manager", "kubectl"):
            require(program)
        self._write_credentials()
        store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._spawn(
            f"etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls {store} "
            f"--advertise-client-urls {store} --listen-peer-urls {peers} "
            f"--initial-advertise-peer-urls {peers} --initial-cluster default={peers}"
        )
        self._spawn(
            f"kube-apiserver --etcd-servers {store} --bind-address 127.0.0.1 "
            f"--advertise-address 127.0.0.1 --secure-port {self.port} "
            "--endpoint-reconciler-type none --tls-cert-file tls.crt "
            "--tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode RBAC "
            "--service-account-issuer https://127.0.0.1 --service-account-key-file tls.key "
            # Services get loopback addresses, so that calling one cannot leave this machine.
            "--service-account-signing-key-file tls.key --service-cluster-ip-range 127.96.0.0/24"
        )
        self.http = self.enter_context(
            httpx2.Client(
                base_url=f"https://127.0.0.1:{self.port}",
                headers={"authorization": f"Bearer {self._token}"},
                verify=ssl.create_default_context(cafile=self.certificate),
                timeout=60,
            )
        )
        eventually(self._is_ready, seconds=180)
        self._spawn(
            "kube-controller-manager --kubeconfig kubeconfig --secure-port 0 --leader-elect=false "
            f"--root-ca-file tls.crt --controllers {CONTROLLERS}"
        )

    def run(self, program, *arguments, stdin=None):
        """Runs helm or kubectl against this cluster."""
        env = os.environ | {"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.folder)}
        done = subprocess.run(
            [require(program), *arguments], env=env, input=stdin, capture_output=True, text=True
        )
        if done.returncode:
            raise Refused(done.stderr)
        return done

    def call(self, method, namespace, path, body=None, **params):
        group = GROUPS.get(path.split("/")[0])
        root = f"/apis/{group}/v1" if group else "/api/v1"
        scope = f"/namespaces/{namespace}" if namespace else ""
        headers = {"content-type": "application/merge-patch+json"} if method == "PATCH" else {}
        reply = self.http.request(
            method, f"{root}{scope}/{path}", json=body, params=params, headers=headers
        )
        if not reply.is_success:
            raise Refused(reply.json()["message"])
        return reply.json()

    def get(self, namespace, path, **params):
        return self.call("GET", namespace, path, **params)

    def create(self, namespace, path, body, **params):
        return self.call("POST", namespace, path, body, **params)

    def names(self, namespace, path):
        return {item["metadata"]["name"] for item in self.get(namespace, path)["items"]}

    def pods(self, namespace, selector):
        """Waits until a controller has made at least one."""
        return eventually(lambda: self.get(namespace, "pods", labelSelector=selector)["items"], 90)

    def restricted_namespace(self, prefix):
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        metadata = {"generateName": f"{prefix}-", "labels": labels}
        name = self.create(None, "namespaces", {"metadata": metadata})["metadata"]["name"]
        eventually(
            lambda: self.names(name, "serviceaccounts") and self.names(name, "configmaps"), 90
        )
        return name

    def _write_credentials(self):
        command = (
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -days 2 "
            "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        )
        subprocess.run(command.split(), cwd=self.folder, check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,1,system:masters\n")
        server = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": str(self.certificate),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))

    def _spawn(self, command):
        arguments = command.split()
        with (self.folder / f"{arguments[0]}.log").open("w") as log:
            process = subprocess.Popen(arguments, cwd=self.folder, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)

    def _is_ready(self):
        with suppress(httpx2.TransportError):
            return self.http.get("/readyz").is_success
