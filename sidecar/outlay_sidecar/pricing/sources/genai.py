"""genai-prices' data, in a form that is quick to load and small to keep.

Importing that package takes half a second and, while its data module compiles, some 90 MB. So a
child process converts it once, and the result is kept in the user's cache folder.
"""

import subprocess
import sys
import zlib
from contextlib import suppress
from datetime import date, datetime, time
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile

import msgspec
from msgspec import Struct
from platformdirs import user_cache_path

from outlay.errors import ConfigError


class Prices(Struct, omit_defaults=True, gc=False):
    """Rates as decimal text, and when they apply."""

    ladder: dict[int, dict[str, str]]
    fees: dict[str, str] = {}  # USD for one of each unit
    since: date | None = None
    hours: tuple[time, time] | None = None  # in UTC
    option: tuple[str, str] | None = None  # such as service_tier, priority

    def apply_at(self, moment: datetime) -> bool:
        if self.hours:
            start, end = self.hours
            now = moment.time()
            return start <= now < end if start <= end else not end <= now < start
        return self.since is None or moment.date() >= self.since


class Listing(Struct, omit_defaults=True, gc=False):
    id: str
    pattern: str  # loose: it also matches names that merely begin or end like this model's
    stems: list[str]
    prices: list[Prices]  # the last that applies wins
    variants: list[Prices] = []  # the first that applies wins
    context_window: int | None = None


class Seller(Struct, omit_defaults=True, gc=False):
    id: str
    url_pattern: str
    listings: msgspec.Raw  # decoded at first use, since most programs call one or two sellers
    makes: str | None = None  # a pattern for the names of its own models
    resells: list[str] = []


@cache
def sellers() -> dict[str, Seller]:
    path = user_cache_path("outlay") / f"prices-{_fingerprint():08x}.json"
    with suppress(OSError, msgspec.DecodeError):
        return _decode(path.read_bytes())
    converted = _convert()
    with suppress(OSError):  # a read-only home only makes each start slower
        _save(converted, path)
    return _decode(converted)


@cache
def listings_by_stem(seller: str) -> dict[str, list[Listing]]:
    index: dict[str, list[Listing]] = {}
    for listing in msgspec.json.decode(sellers()[seller].listings, type=list[Listing]):
        for stem in listing.stems:
            index.setdefault(stem, []).append(listing)
    return index


def _decode(converted: bytes) -> dict[str, Seller]:
    return {seller.id: seller for seller in msgspec.json.decode(converted, type=list[Seller])}


def _fingerprint() -> int:
    """Changes with the installed prices, and with the code that converts them."""
    package = find_spec("genai_prices")
    if package is None or package.origin is None:
        raise ConfigError("The sidecar needs the genai-prices package; reinstall outlay")
    ours = [Path(__file__).with_name(name) for name in ("convert.py", "genai.py", "names.py")]
    sources = [Path(package.origin).with_name("data.py"), *ours]
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))


def _convert() -> bytes:
    command = [sys.executable, "-P", "-m", "outlay_sidecar.pricing.sources.convert"]
    child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if child.returncode:
        cause = child.stderr.decode(errors="replace")[-500:] or f"exit code {child.returncode}"
        raise ConfigError(f"Cannot read the prices in genai-prices: {cause}")
    return child.stdout


def _save(converted: bytes, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(converted)
    Path(draft.name).replace(path)
