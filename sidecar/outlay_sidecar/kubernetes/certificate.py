"""The webhook's certificate, which may be renewed while it runs."""

import ssl
from pathlib import Path


class Certificate:
    """A mounted TLS Secret: `tls.crt`, `tls.key` and `ca.crt`."""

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
