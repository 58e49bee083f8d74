"""The webhook's requests to the Kubernetes API server."""

import ssl
import time
from collections import OrderedDict
from pathlib import Path
from urllib.parse import quote

import httpx2

from outlay_sidecar.kubernetes.pod import Json, controller_of

# Each sidecar shows its token every few seconds, so reviews are cached to spare the API server.
_CACHE_SECONDS = 120


class ApiServer:
    def __init__(self, host: str, port: int, service_account: Path) -> None:
        self._token_file = service_account / "token"
        self._client = httpx2.AsyncClient(
            base_url=httpx2.URL(scheme="https", host=host, port=port),
            verify=ssl.create_default_context(cafile=service_account / "ca.crt"),
            trust_env=False,
        )
        self._reviewed: OrderedDict[tuple[str, str], tuple[float, str]] = OrderedDict()

    async def owner_of_job(self, namespace: str, name: str) -> Json | None:
        path = f"/apis/batch/v1/namespaces/{namespace}/jobs/{quote(name, safe='')}"
        response = await self._client.get(path, headers=self._authorization())
        if response.status_code == httpx2.codes.NOT_FOUND:
            return None
        return controller_of(response.raise_for_status().json())

    async def namespace_of(self, token: str, audience: str) -> str | None:
        """The namespace of the live pod that this token was issued to, if there is one."""
        now = time.monotonic()
        while self._reviewed and next(iter(self._reviewed.values()))[0] < now:
            self._reviewed.popitem(last=False)
        if cached := self._reviewed.get((token, audience)):
            return cached[1]
        if namespace := await self._review(token, audience):
            self._reviewed[token, audience] = (now + _CACHE_SECONDS, namespace)
        return namespace

    async def _review(self, token: str, audience: str) -> str | None:
        response = await self._client.post(
            "/apis/authentication.k8s.io/v1/tokenreviews",
            headers=self._authorization(),
            json={"spec": {"token": token, "audiences": [audience]}},
        )
        status = response.raise_for_status().json()["status"]
        if not (
            status.get("authenticated")
            and audience in status.get("audiences", [])
            and "authentication.kubernetes.io/pod-uid" in status["user"].get("extra", {})
        ):
            return None
        namespace: str = status["user"]["username"].split(":")[2]  # system:serviceaccount:NS:NAME
        return namespace

    def _authorization(self) -> dict[str, str]:
        # The file is read each time, because the kubelet renews the token.
        return {"authorization": f"Bearer {self._token_file.read_text().strip()}"}
