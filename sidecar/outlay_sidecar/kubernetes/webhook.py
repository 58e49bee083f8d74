"""The webhook's HTTPS server. It injects new pods, and gives running ones their credentials."""

import asyncio
import logging
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import httpx2
import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes.api_server import ApiServer
from outlay_sidecar.kubernetes.config import Config, opted_in
from outlay_sidecar.kubernetes.credentials import (
    CentralCredentials,
    RedisAccess,
    SidecarCredentials,
)
from outlay_sidecar.kubernetes.injection import inject, json_patch
from outlay_sidecar.kubernetes.names import Mode, audience
from outlay_sidecar.kubernetes.pod import Json, job_of
from outlay_sidecar.policy import parse_policy

log = logging.getLogger("outlay")
_LARGEST_REVIEW_BYTES = 8 * 2**20  # the API server takes objects of up to 3 MiB


class Certificate:
    """A mounted TLS Secret, which may be renewed while the webhook runs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded = b""
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.refresh()

    def refresh(self) -> None:
        self.authority = (self._folder / "ca.crt").read_text()
        if (chain := (self._folder / "tls.crt").read_bytes()) != self._loaded:
            self.context.load_cert_chain(self._folder / "tls.crt", self._folder / "tls.key")
            self._loaded = chain


class CredentialSource:
    """What pods are given in each mode. The webhook never has the admin token to give."""

    def __init__(self, token: str, redis_url: str, redis_tls: Path | None, policy: Path) -> None:
        self._redis_url, self._redis_tls, self._policy_file = redis_url, redis_tls, policy
        self.central = CentralCredentials(token)
        self._last_read = policy.read_text()
        parse_policy(self._last_read, str(policy))
        self.sidecar = SidecarCredentials(self._redis_access(), self._last_read)

    def refresh(self) -> None:
        """A policy that does not parse is not passed on, since no new pod could start with it."""
        self.sidecar.store = self._redis_access()
        text = self._policy_file.read_text()
        if text == self._last_read:
            return
        self._last_read = text
        try:
            parse_policy(text, str(self._policy_file))
        except ConfigError as error:
            log.error("Pods keep the last good policy. %s", error)
        else:
            self.sidecar.policy = text

    def _redis_access(self) -> RedisAccess:
        paths = self._redis_tls.iterdir() if self._redis_tls else ()
        files = {path.name: path.read_bytes() for path in paths if path.is_file()}
        return RedisAccess(self._redis_url, files)


class _Pod(msgspec.Struct):
    metadata: Json
    spec: Json


class _AdmissionRequest(msgspec.Struct):
    uid: str
    namespace: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9-]{1,63}\Z")]
    object: _Pod


class _AdmissionReview(msgspec.Struct):
    request: _AdmissionRequest


@dataclass(frozen=True)
class Webhook:
    config: Config
    api_server: ApiServer
    certificate: Certificate
    credentials: CredentialSource

    async def serve(self, port: int) -> None:
        app = Starlette(
            routes=[
                Route("/mutate", self._review, methods=["POST"]),
                Route("/enrol/central", self._central_credentials),
                Route("/enrol/sidecar", self._sidecar_credentials),
                Route("/healthz", _health),
            ],
            exception_handlers={httpx2.HTTPError: _api_server_failed},
            max_body_size=_LARGEST_REVIEW_BYTES,
        )
        settings = uvicorn.Config(
            app,
            host=self.config.listen_address,
            port=port,
            ssl_context_factory=lambda *_: self.certificate.context,
            timeout_keep_alive=120,  # longer than its clients keep an idle connection
            timeout_graceful_shutdown=5,
            access_log=False,
        )
        refreshing = asyncio.create_task(self._refresh_mounted_files())
        await uvicorn.Server(settings).serve()
        refreshing.cancel()

    async def _refresh_mounted_files(self) -> None:
        while True:
            await asyncio.sleep(1)
            for mounted in (self.certificate, self.credentials):
                try:
                    mounted.refresh()
                except (OSError, ValueError) as error:
                    log.warning("A mounted file cannot be read: %s", error)

    async def _review(self, request: Request) -> Response:
        try:
            asked = msgspec.json.decode(await request.body(), type=_AdmissionReview).request
        except msgspec.DecodeError as error:
            raise HTTPException(400, f"not an AdmissionReview of a pod: {error}") from error
        decision = await self._admit(msgspec.structs.asdict(asked.object), asked.namespace)
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return _json_response({**review, "response": {"uid": asked.uid, **decision}})

    async def _admit(self, pod: Json, namespace: str) -> Json:
        if not opted_in(pod):
            return {"allowed": True}
        job = job_of(pod)
        job_owner = await self.api_server.owner_of_job(namespace, job["name"]) if job else None
        try:
            guarded = inject(pod, namespace, self.config, self.certificate.authority, job_owner)
        except ConfigError as error:
            return {"allowed": False, "status": {"code": 400, "message": str(error)}}
        if not (patch := json_patch(pod, guarded)):
            return {"allowed": True}
        return {"allowed": True, "patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}

    async def _central_credentials(self, request: Request) -> Response:
        await self._authenticate(request, "central")
        return _json_response(self.credentials.central)

    async def _sidecar_credentials(self, request: Request) -> Response:
        namespace = await self._authenticate(request, "sidecar")
        if not self.config.allows_sidecar(namespace):
            raise HTTPException(
                403, f"the namespace {namespace} is not in the chart's injection.sidecarNamespaces"
            )
        return _json_response(self.credentials.sidecar)

    async def _authenticate(self, request: Request, mode: Mode) -> str:
        """Return the namespace of the pod that is asking."""
        token = request.headers.get("authorization", "").removeprefix("Bearer").strip()
        if token and (namespace := await self.api_server.namespace_of(token, audience(mode))):
            return namespace
        raise HTTPException(401, f"this takes a pod's service account token for {audience(mode)}")


def _json_response(body: object) -> Response:
    return Response(msgspec.json.encode(body), media_type="application/json")


async def _health(request: Request) -> Response:
    return PlainTextResponse("ok")


async def _api_server_failed(request: Request, error: Exception) -> Response:
    message = f"the webhook's own request to the API server failed: {error!r}"
    log.error("%s", message)
    return PlainTextResponse(message, 503)
