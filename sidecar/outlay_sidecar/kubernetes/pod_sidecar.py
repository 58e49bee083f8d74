"""The sidecar in a pod: on loopback, with the policy and the store that the webhook names."""

import asyncio
import logging
import secrets
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes import names
from outlay_sidecar.kubernetes.credentials import Enroller, SidecarEnrolment
from outlay_sidecar.kubernetes.probes import exposing_probes
from outlay_sidecar.policy import PolicySource
from outlay_sidecar.server import Options, running

logger = logging.getLogger("outlay")


class PodSidecar:
    def __init__(self, enroller: Enroller, state: Path, refresh_seconds: float) -> None:
        self._enroller, self._state, self._refresh_seconds = enroller, state, refresh_seconds
        self._saved = state / "enrolment.json"
        self._policy = state / "policy.yaml"
        self._stopping = asyncio.Event()

    async def serve(self, port: int, metrics_address: tuple[str, int]) -> None:
        loop = asyncio.get_running_loop()
        # As a container's first process, it would otherwise ignore SIGTERM while it enrols.
        loop.add_signal_handler(signal.SIGTERM, sys.exit)
        enrolment = await self._first_enrolment()
        loop.add_signal_handler(signal.SIGTERM, self._stopping.set)
        with socket.create_server(("127.0.0.1", port)) as listener:
            async with exposing_probes(f"http://127.0.0.1:{port}", metrics_address):
                while not self._stopping.is_set():
                    async with running(self._options(enrolment), listener.dup()):
                        enrolment = await self._follow(enrolment)

    def _options(self, enrolment: SidecarEnrolment) -> Options:
        return Options(
            redis_url=enrolment.store.url,
            policy=PolicySource(self._policy),
            # One that nobody knows, which shuts the owners' routes to the agent next door.
            admin_token=secrets.token_urlsafe(),
            ledger_metrics=False,
        )

    async def _first_enrolment(self) -> SidecarEnrolment:
        """A restarted sidecar does not wait for the webhook: it has its last answer."""
        if self._saved.exists():
            saved = msgspec.json.decode(self._saved.read_bytes(), type=SidecarEnrolment)
            return await self._renew(saved)
        return self._save(await self._enroller.insist(SidecarEnrolment))

    async def _follow(self, enrolment: SidecarEnrolment) -> SidecarEnrolment:
        """Keeps the policy file fresh until it is time to stop, or to connect to Redis anew."""
        store = enrolment.store
        while enrolment.store == store:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), self._refresh_seconds)
                break
            enrolment = await self._renew(enrolment)
        return enrolment

    async def _renew(self, last: SidecarEnrolment) -> SidecarEnrolment:
        try:
            enrolment = await self._enroller.ask(SidecarEnrolment)
        except ConfigError as error:
            logger.warning("Keeping the policy in force. %s", error)
            return last
        return last if enrolment == last else self._save(enrolment)

    def _save(self, enrolment: SidecarEnrolment) -> SidecarEnrolment:
        for name, content in enrolment.store.tls_files.items():
            _replace(self._state / names.REDIS_TLS / name, content)
        _replace(self._policy, enrolment.policy.encode())
        _replace(self._saved, msgspec.json.encode(enrolment))
        return enrolment


def _replace(path: Path, content: bytes) -> None:
    """All at once, since half a policy may well parse."""
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(content)
    draft.replace(path)
