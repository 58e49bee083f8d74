"""Answers the API server's AdmissionReview for a new pod."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes.api_server import Cluster
from outlay_sidecar.kubernetes.certificate import Certificate
from outlay_sidecar.kubernetes.config import Config
from outlay_sidecar.kubernetes.injection import inject, json_patch
from outlay_sidecar.kubernetes.names import Json
from outlay_sidecar.kubernetes.pod import job_of
from outlay_sidecar.kubernetes.wishes import opted_in


class _Pod(msgspec.Struct):
    metadata: Json
    spec: Json


class _Request(msgspec.Struct):
    uid: str
    namespace: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9-]{1,63}\Z")]
    object: _Pod


class _Review(msgspec.Struct):
    request: _Request


@dataclass(frozen=True)
class Admission:
    config: Config
    cluster: Cluster
    certificate: Certificate

    async def review(self, request: Request) -> Response:
        try:
            asked = msgspec.json.decode(await request.body(), type=_Review).request
        except msgspec.DecodeError as error:
            raise HTTPException(400, f"not an AdmissionReview of a pod: {error}") from error
        verdict = await self._decide(msgspec.structs.asdict(asked.object), asked.namespace)
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": asked.uid, **verdict},
        }
        return Response(msgspec.json.encode(review), media_type="application/json")

    async def _decide(self, pod: Json, namespace: str) -> Json:
        if not opted_in(pod):
            return {"allowed": True}
        job = job_of(pod)
        job_owner = await self.cluster.owner_of_job(namespace, job["name"]) if job else None
        try:
            guarded = inject(pod, namespace, self.config, self.certificate.authority, job_owner)
        except ConfigError as error:
            return {"allowed": False, "status": {"code": 400, "message": str(error)}}
        if not (patch := json_patch(pod, guarded)):
            return {"allowed": True}
        return {"allowed": True, "patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
