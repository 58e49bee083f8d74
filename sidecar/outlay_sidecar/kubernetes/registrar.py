"""The webhook's side of enrolment: who is handed what."""

import logging
from pathlib import Path

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes import names
from outlay_sidecar.kubernetes.api_server import Cluster
from outlay_sidecar.kubernetes.config import Config
from outlay_sidecar.kubernetes.credentials import CentralEnrolment, SidecarEnrolment, Store
from outlay_sidecar.policy import parse_policy

logger = logging.getLogger("outlay")


class Handouts:
    """What there is to hand out. The admin token is not among it: the webhook never has it."""

    def __init__(self, token: str, redis_url: str, redis_tls: Path | None, policy: Path) -> None:
        self._redis_url, self._redis_tls, self._policy_file = redis_url, redis_tls, policy
        self.central = CentralEnrolment(token)
        self._seen = policy.read_text()
        parse_policy(self._seen, str(policy))
        self.sidecar = SidecarEnrolment(self._store(), self._seen)

    def refresh(self) -> None:
        """A policy that does not parse is held back, or no new pod could start."""
        self.sidecar.store = self._store()
        text = self._policy_file.read_text()
        if text == self._seen:
            return
        self._seen = text
        try:
            parse_policy(text, str(self._policy_file))
        except ConfigError as error:
            logger.error("Pods keep the last good policy. %s", error)
        else:
            self.sidecar.policy = text

    def _store(self) -> Store:
        paths = self._redis_tls.iterdir() if self._redis_tls else ()
        files = {path.name: path.read_bytes() for path in paths if path.is_file()}
        return Store(self._redis_url, files)


class Registrar:
    def __init__(self, config: Config, cluster: Cluster, handouts: Handouts) -> None:
        self._config, self._cluster, self._handouts = config, cluster, handouts

    async def central(self, request: Request) -> Response:
        await self._namespace(request, "central")
        return _respond(self._handouts.central)

    async def sidecar(self, request: Request) -> Response:
        namespace = await self._namespace(request, "sidecar")
        if not self._config.allows_sidecar(namespace):
            raise HTTPException(
                403, f"the namespace {namespace} is not in the chart's injection.sidecarNamespaces"
            )
        return _respond(self._handouts.sidecar)

    async def _namespace(self, request: Request, mode: names.Mode) -> str:
        audience = names.audience(mode)
        token = request.headers.get("authorization", "").removeprefix("Bearer").strip()
        if token and (namespace := await self._cluster.namespace_of(token, audience)):
            return namespace
        raise HTTPException(401, f"this takes a pod's service account token for {audience}")


def _respond(enrolment: msgspec.Struct) -> Response:
    return Response(msgspec.json.encode(enrolment), media_type="application/json")
