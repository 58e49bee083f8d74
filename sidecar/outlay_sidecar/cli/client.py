"""How commands reach a sidecar: the one at OUTLAY_URL, or else one of their own."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn
from urllib.parse import quote

from outlay.errors import ConfigError, OutlayError, SidecarUnavailable
from outlay.settings import DEFAULT_TIMEOUT_S, Settings, variable
from outlay_sidecar.cli.options import policy_path
from outlay_sidecar.schema.flags import PolicyFlags

if TYPE_CHECKING:  # it is slow to import, and `outlay --help` has no use for it
    import httpx2

_TIMEOUT_S = 30
_ERRORS = {"invalid": ConfigError, "unavailable": SidecarUnavailable}


class Sidecar(NamedTuple):
    """Where a command finds its sidecar, and the tokens to use there."""

    url: str
    token: str | None
    admin_token: str | None
    load_prices: Callable[[], object] = lambda: None  # only an embedded sidecar needs it
    timeout_s: float = DEFAULT_TIMEOUT_S


@contextmanager
def find_sidecar(
    policy: Path | None, flags: PolicyFlags | None = None, for_agents: bool = False
) -> Iterator[Sidecar]:
    """Use the sidecar at OUTLAY_URL, or run an embedded one for the length of the block.

    Only one that is `for_agents` exports the ledger's metrics, so that other commands never wait
    for a collector.
    """
    if url := variable("OUTLAY_URL"):
        # Whoever holds only the agents' token must not be able to loosen the owner's policy.
        if names := ["--policy"] * bool(policy) + (flags.names if flags else []):
            raise ConfigError(_cannot_apply(names))
        given = Settings.from_environment()
        yield Sidecar(url, given.token, variable("OUTLAY_ADMIN_TOKEN"), timeout_s=given.timeout_s)
        return

    from outlay_sidecar.embedded.sidecar import embedded_sidecar
    from outlay_sidecar.policy import Policy, PolicySource, load_policy, with_flags

    logging.basicConfig(format="outlay: %(message)s")
    # The policy is read only once, or an agent that edits files could raise its own caps.
    path = policy_path(policy)
    loaded = load_policy(path) if path else Policy()
    source = PolicySource.of(with_flags(loaded, flags) if flags else loaded)
    with embedded_sidecar(source, variable("OUTLAY_REDIS_URL"), for_agents) as embedded:
        yield Sidecar(embedded.url, None, embedded.admin_token, embedded.load_prices)


def _cannot_apply(flags: list[str]) -> str:
    mend = "change the policy of that `outlay serve`, or unset OUTLAY_URL"
    if variable("OUTLAY_SCOPE"):
        mend = "inside a run, only the outermost `outlay run` or `outlay serve` sets the policy"
    cause = "the sidecar at OUTLAY_URL has its own policy"
    return f"{', '.join(flags)} cannot apply, because {cause}: {mend}"


@contextmanager
def connect(policy: Path | None = None) -> Iterator[httpx2.Client]:
    """A client that holds the admin token, if there is one."""
    with (
        find_sidecar(policy) as sidecar,
        open_client(sidecar.url, sidecar.admin_token or sidecar.token, _TIMEOUT_S) as client,
    ):
        yield client


def connect_to_raise_caps(policy: Path | None = None) -> AbstractContextManager[httpx2.Client]:
    """Whoever starts an embedded sidecar gets its admin token, so an agent may not start one."""
    if variable("OUTLAY_SCOPE") and not variable("OUTLAY_URL"):
        raise OutlayError("a budget cannot be raised from inside a run: ask its owner")
    return connect(policy)


def open_client(url: str, token: str | None, timeout_s: float) -> httpx2.Client:
    import httpx2

    # With a transport of its own, a client ignores HTTP_PROXY, as the guard does.
    # Only https needs certificates, which are slow to load.
    if url.startswith("unix://"):
        transport = httpx2.HTTPTransport(uds=url.removeprefix("unix://"), verify=False)
        url = "http://localhost"
    else:
        transport = httpx2.HTTPTransport(verify=not url.startswith("http://"))
    return httpx2.Client(
        base_url=url,
        transport=transport,
        headers={b"Authorization": f"Bearer {token}".encode()} if token else None,
        timeout=timeout_s,
    )


class _SidecarJson(dict[str, Any]):
    """A reply in which a missing key means that some other server answered."""

    def __missing__(self, key: str) -> NoReturn:
        raise SidecarUnavailable(f"OUTLAY_URL does not lead to an Outlay sidecar (no {key!r})")


def call(client: httpx2.Client, path: str, body: Any = None, **query: Any) -> Any:
    """GET `path`, or POST `body` to it. Return the reply's JSON, or raise an OutlayError."""
    import httpx2

    given = {name: value for name, value in query.items() if value is not None}
    try:
        response = client.request("GET" if body is None else "POST", path, json=body, params=given)
        reply = response.json()
        if response.is_success:
            return _SidecarJson(reply)
        problem, message = reply["error"], reply["message"]
    except httpx2.LocalProtocolError:  # its own message would quote the token
        raise ConfigError("OUTLAY_ADMIN_TOKEN holds a control character") from None
    except httpx2.HTTPError as error:
        raise SidecarUnavailable(
            f"the sidecar at OUTLAY_URL does not answer: {error}\n"
            "Start it with `outlay serve`, or correct OUTLAY_URL."
        ) from None
    except (ValueError, KeyError, TypeError):
        raise SidecarUnavailable(
            f"OUTLAY_URL does not lead to an Outlay sidecar (HTTP {response.status_code})"
        ) from None
    raise _ERRORS.get(problem, OutlayError)(message)


def path_segment(text: str) -> str:
    """Quote an id so that it is one segment of a URL's path, even if it is `..` or has a slash."""
    if not text:  # most likely an unset shell variable
        raise ConfigError("the id is empty")
    return quote(text, safe="").replace(".", "%2E")
