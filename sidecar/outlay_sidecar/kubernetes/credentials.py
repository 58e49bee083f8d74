"""How a pod in any namespace gets its credentials and its policy from the webhook.

The pod shows a service account token that is mounted only in Outlay's containers. So no Secret is
copied to its namespace, and no secret appears in its spec. Running pods may be older than the
webhook, so the paths and the JSON keys here must stay as they are.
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

log = logging.getLogger("outlay")
_RETRY_FOR_SECONDS = 60


class CentralCredentials(msgspec.Struct):
    token: str


class RedisAccess(msgspec.Struct):
    url: str
    tls_files: dict[str, bytes]


class SidecarCredentials(msgspec.Struct):
    store: RedisAccess
    policy: str


Credentials = TypeVar("Credentials", CentralCredentials, SidecarCredentials)


class WebhookClient:
    def __init__(self, url: str, ca: str, identity_file: Path) -> None:
        self._identity_file = identity_file
        self._client = httpx2.AsyncClient(
            base_url=url,
            verify=ssl.create_default_context(cadata=ca),
            trust_env=False,
            limits=httpx2.Limits(keepalive_expiry=60),
        )

    async def fetch(self, kind: type[Credentials]) -> Credentials:
        mode: Mode = "sidecar" if kind is SidecarCredentials else "central"
        headers = {"authorization": f"Bearer {self._identity_file.read_text().strip()}"}
        where = f"Outlay's webhook at {self._client.base_url}"
        try:
            response = await self._client.get(f"/enrol/{mode}", headers=headers)
        except httpx2.TransportError as error:
            raise ConfigError(f"{where} cannot be reached: {error!r}") from error
        if not response.is_success:
            raise ConfigError(f"{where} answered {response.status_code}: {response.text}")
        return msgspec.json.decode(response.content, type=kind)

    async def fetch_with_retries(self, kind: type[Credentials]) -> Credentials:
        """A network policy may take a moment to let a new pod through."""
        deadline = time.monotonic() + _RETRY_FOR_SECONDS
        while True:
            try:
                return await self.fetch(kind)
            except ConfigError as error:
                if time.monotonic() > deadline:
                    raise
                log.warning("%s", error)
                await asyncio.sleep(2)
