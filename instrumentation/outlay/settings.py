"""What the environment tells the guard."""

import json
import math
import os
import sys
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

from outlay.errors import ConfigError
from outlay.protocol import MAX_ATTRIBUTES, MAX_ID_LENGTH, Scope

DEFAULT_TIMEOUT_S = 10.0
_SWITCH = {"": False, "0": False, "false": False, "1": True, "true": True}


@dataclass(frozen=True)
class Settings:
    url: SplitResult
    token: str | None
    timeout_s: float
    fail_open: bool

    @classmethod
    def from_environment(cls) -> "Settings":
        return cls(_url(), _token(), _timeout_s(), switch("OUTLAY_FAIL_OPEN"))

    @property
    def address(self) -> str:
        """For messages: without any password that the URL holds."""
        return self.url.netloc.rpartition("@")[2] or self.url.path

    @property
    def is_local(self) -> bool:
        """Whether the sidecar's own socket is on this host."""
        if self.url.scheme == "http":
            return is_loopback(self.address) and not self.url.path.strip("/")
        return self.url.scheme == "unix"


def is_loopback(address: str) -> bool:
    from ipaddress import ip_address

    try:
        name = urlsplit(f"//{address}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def switch(name: str) -> bool:
    if (value := variable(name).lower()) not in _SWITCH:
        raise ConfigError(f"{name} must be true or false, not {value!r}.")
    return _SWITCH[value]


def _url() -> SplitResult:
    if not (text := variable("OUTLAY_URL")):
        raise ConfigError(
            "Outlay has no sidecar to ask, so it cannot enforce a budget. Start the program with "
            "`outlay run -- COMMAND`, or set OUTLAY_URL."
        )
    try:
        url = urlsplit(text)
        if (url.scheme in ("http", "https") and url.hostname and url.port != 0) or (
            url.scheme == "unix" and url.path
        ):
            return url
    except ValueError:
        pass
    raise ConfigError("OUTLAY_URL must look like http://127.0.0.1:7878 or unix:///path/to.sock.")


def _token() -> str | None:
    token = variable("OUTLAY_TOKEN")
    if not token.isprintable():
        raise ConfigError("OUTLAY_TOKEN holds a line break or another control character.")
    return token or None


def _timeout_s() -> float:
    text = variable("OUTLAY_TIMEOUT")
    try:
        seconds = float(text or DEFAULT_TIMEOUT_S)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 3600:
        raise ConfigError(f"OUTLAY_TIMEOUT must be seconds, above 0 and up to 3600, not {text!r}.")
    return seconds


def inherited_path() -> tuple[Scope, ...]:
    """The scopes that enclose this process. Whoever set OUTLAY_SCOPE opens and closes them."""
    try:
        path = tuple(json.loads(variable("OUTLAY_SCOPE") or "[]"))
        if all(scope["kind"] and scope["id"] for scope in path):
            return path
    except (ValueError, TypeError, KeyError):
        pass
    raise ConfigError("OUTLAY_SCOPE is set by Outlay for child processes, and has been damaged.")


def resource() -> dict[str, str]:
    """OpenTelemetry resource attributes. The operator's variables win over the program's code."""
    attributes = {}
    for pair in filter(str.strip, variable("OTEL_RESOURCE_ATTRIBUTES").split(",")):
        name, equals, value = pair.partition("=")
        if not (equals and name.strip()):
            raise ConfigError(f"OTEL_RESOURCE_ATTRIBUTES needs name=value pairs, not {pair!r}.")
        attributes[name.strip()] = unquote(value.strip())
    if service := variable("OTEL_SERVICE_NAME"):
        attributes["service.name"] = service
    if len(attributes) > MAX_ATTRIBUTES:
        raise ConfigError(f"OTEL_RESOURCE_ATTRIBUTES may have at most {MAX_ATTRIBUTES} entries.")
    # `outlay run` names the service after the script, unless something else names it.
    default = variable("OUTLAY_DEFAULT_SERVICE")
    for name, value in (
        ({"service.name": default} if default else {}) | _tracer_resource()
    ).items():
        if len(attributes) < MAX_ATTRIBUTES:
            attributes.setdefault(name, value)
    return attributes


def _tracer_resource() -> dict[str, str]:
    """What the program gave its tracer provider, less what the SDK adds about the process."""
    trace = sys.modules.get("opentelemetry.trace")
    provided = getattr(trace.get_tracer_provider(), "resource", None) if trace else None
    return {
        name: str(value)
        for name, value in (provided.attributes if provided else {}).items()
        if not name.startswith(("telemetry.", "process.", "service.instance."))
        and not str(value).startswith("unknown_service")
        and len(str(value)) <= MAX_ID_LENGTH
    }
