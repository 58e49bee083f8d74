"""Who may do what."""

import hmac
from typing import Literal

from starlette.requests import HTTPConnection

from outlay.settings import is_loopback
from outlay_sidecar.schema.messages import Rejected

# An agent spends under a budget, a reader sees everyone's runs, and an admin raises caps.
Role = Literal["agent", "reader", "admin"]


class Access:
    def __init__(self, token: str | None, admin_token: str | None) -> None:
        self._token = token
        self._admin_token = admin_token

    def refuse_browsers(self, connection: HTTPConnection) -> None:
        """A page can make the browser send requests to loopback, and rebind its own name to it."""
        headers = connection.headers
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise Rejected("forbidden", "The sidecar takes no requests from web pages.")
        if not self._token and not is_loopback(headers.get("host", "")):
            raise Rejected(
                "forbidden", "Without OUTLAY_TOKEN, the sidecar answers only to loopback names."
            )

    def require(self, role: Role, connection: HTTPConnection) -> None:
        self.refuse_browsers(connection)
        scheme, _, offered = connection.headers.get("authorization", "").partition(" ")
        self.require_token(role, offered.encode("latin-1") if scheme.lower() == "bearer" else b"")

    def require_token(self, role: Role, offered: bytes) -> None:
        def holds(token: str | None) -> bool:
            return bool(token) and hmac.compare_digest(offered, (token or "").encode())

        if holds(self._admin_token):
            return
        if role == "agent":
            if self._token and not holds(self._token):
                raise Rejected("unauthorized", "The token is missing or wrong. Set OUTLAY_TOKEN.")
        elif role == "reader" and not (self._token or self._admin_token):
            return
        elif not self._admin_token:
            raise Rejected(
                "forbidden",
                "This needs the admin token. Start the sidecar with OUTLAY_ADMIN_TOKEN.",
            )
        elif holds(self._token):
            raise Rejected("forbidden", "An agent's token cannot do this. Set OUTLAY_ADMIN_TOKEN.")
        else:
            raise Rejected(
                "unauthorized", "The admin token is missing or wrong. Set OUTLAY_ADMIN_TOKEN."
            )
