"""The webhook's settings, which the chart writes from its values."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes.names import Json, Mode


class Config(msgspec.Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    image: str
    image_pull_policy: str
    image_pull_secrets: list[Json]
    central_url: str
    webhook_url: str
    listen_address: str
    mode: Mode
    sidecar_namespaces: list[str]
    skip_containers: list[str]
    policy_refresh_seconds: float
    security_context: Json
    init_resources: Json
    sidecar_resources: Json
    sidecar_env: list[Json]

    def allows_sidecar(self, namespace: str) -> bool:
        return _matches(namespace, self.sidecar_namespaces)

    def skips(self, container: str) -> bool:
        return _matches(container, self.skip_containers)


def load_config(path: Path) -> Config:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Config)
    except (OSError, msgspec.DecodeError) as error:
        raise ConfigError(f"{path}: {error}") from error


def _matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)
