"""How a pod in any namespace gets its credentials and its policy.

It shows the webhook a service account token that is mounted in Outlay's containers alone. So no
Secret is copied to its namespace, and none is spelt out in its spec.
"""

import asyncio
import logging
import ssl
import time
from pathlib import Path
from typing import TypeVar

import httpx2
import msgspec

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes.names import Mode

logger = logging.getLogger("outlay")
_PATIENCE_SECONDS = 60


class CentralEnrolment(msgspec.Struct):
    token: str


class Store(msgspec.Struct):
    url: str
    tls_files: dict[str, bytes]


class SidecarEnrolment(msgspec.Struct):
    store: Store
    policy: str


Enrolment = TypeVar("Enrolment", CentralEnrolment, SidecarEnrolment)


class Enroller:
    def __init__(self, url: str, ca: str, identity_file: Path) -> None:
        self._identity_file = identity_file
        self._client = httpx2.AsyncClient(
            base_url=url,
            verify=ssl.create_default_context(cadata=ca),
            trust_env=False,
            limits=httpx2.Limits(keepalive_expiry=60),
        )

    async def ask(self, kind: type[Enrolment]) -> Enrolment:
        mode: Mode = "sidecar" if kind is SidecarEnrolment else "central"
        headers = {"authorization": f"Bearer {self._identity_file.read_text().strip()}"}
        where = f"Outlay's webhook at {self._client.base_url}"
        try:
            response = await self._client.get(f"/enrol/{mode}", headers=headers)
        except httpx2.TransportError as error:
            raise ConfigError(f"{where} cannot be reached: {error!r}") from error
        if not response.is_success:
            raise ConfigError(f"{where} answered {response.status_code}: {response.text}")
        return msgspec.json.decode(response.content, type=kind)

    async def insist(self, kind: type[Enrolment]) -> Enrolment:
        """Asks for a while: a new pod's network policy may take a moment to let it through."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await self.ask(kind)
            except ConfigError as error:
                if time.monotonic() > deadline:
                    raise
                logger.warning("%s", error)
                await asyncio.sleep(2)
