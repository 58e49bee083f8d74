"""Loads the price lists of the genai-prices package, and finds a model in them.

Importing that package takes half a second and, while its data module compiles, some 90 MB. So a
child process converts its data once, and the result is kept in the user's cache folder.
"""

import re
import subprocess
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time
from fractions import Fraction
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import msgspec
from msgspec import Struct
from platformdirs import user_cache_path

from outlay.errors import ConfigError
from outlay_sidecar.pricing.sources.names import base_name, last_part

# Hosts that genai-prices does not know.
_MORE_HOSTS = {
    "openai": r"[a-z]+\.api\.openai\.com",
    "aws": r"(.*\.)?bedrock[a-z-]*\.[a-z0-9-]+\.(vpce\.)?(amazonaws\.com|api\.aws)",
    "together": r"api\.together\.ai",
}
# At these sellers, a model's name may be the last part of an ARN or of a resource path.
_SELLERS_WITH_PATHS = ("aws", "google")
_CLOUDS = ("aws", "azure", "google")
_DASHLESS_DATE = re.compile(r"-(20\d\d)(\d\d)(\d\d)$")


class ListedPrices(Struct, omit_defaults=True, gc=False):
    """Prices as exact text, and the conditions under which they apply."""

    tiers: dict[int, dict[str, str]]
    fees: dict[str, str] = {}  # USD for one of each unit
    since: date | None = None
    hours: tuple[time, time] | None = None  # in UTC
    option: tuple[str, str] | None = None  # such as ("service_tier", "priority")

    def apply_at(self, moment: datetime) -> bool:
        if self.hours:
            start, end = self.hours
            now = moment.time()
            return start <= now < end if start <= end else not end <= now < start
        return self.since is None or moment.date() >= self.since


class ListedModel(Struct, omit_defaults=True, gc=False):
    id: str
    pattern: str  # this also matches other models whose names begin or end the same way
    base_names: list[str]
    prices: list[ListedPrices]  # the last that applies wins
    variants: list[ListedPrices] = []  # for service tiers and speeds; the first that applies wins
    context_window: int | None = None


class Seller(Struct, omit_defaults=True, gc=False):
    id: str
    url_pattern: str
    models: msgspec.Raw  # decoded at first use, since most programs call one or two sellers
    own_models_pattern: str | None = None
    resells: list[str] = []  # the sellers whose models it sells too

    def makes(self, name: str) -> bool:
        return bool(self.own_models_pattern and re.match(self.own_models_pattern, name))


class ModelMatch(NamedTuple):
    seller: str  # who sends the bill
    listed_by: str  # whose list has the price: the seller, or one whose models it resells
    model: ListedModel


def find(api: str, host: str, name: str) -> ModelMatch | None:
    """Finds the model among the host's sellers, taking the most expensive if several have it."""
    if known := sellers_at(host):
        return max(_matches(known, name), key=_input_plus_output_price, default=None)
    return find_at_maker(api, name)


def find_at_maker(api: str, name: str) -> ModelMatch | None:
    """Finds a model when the host does not say who sells it. A prefix like `groq/` may say so."""
    prefix, _, rest = name.partition("/")
    if prefix in sellers() and (match := next(_matches([prefix], rest), None)):
        return match
    first = [api] if api in _CLOUDS else []
    for spelling in dict.fromkeys((name, last_part(name))):
        makers = [seller.id for seller in sellers().values() if seller.makes(spelling)]
        if match := next(_matches([*first, *makers, "openai", "aws"], spelling), None):
            return match
    return None


def find_anywhere(name: str) -> ModelMatch | None:
    return find_at_maker("", name) or next(_matches(sellers(), name), None)


def sellers_at(host: str) -> list[str]:
    """A router has several sellers. A proxy, or a server of the user's own, has none."""
    return [
        seller.id
        for seller in sellers().values()
        if re.match(seller.url_pattern, f"https://{host}/")
        or (seller.id in _MORE_HOSTS and re.fullmatch(_MORE_HOSTS[seller.id], host))
    ]


def models_sold_by(seller: str) -> Iterator[ListedModel]:
    for listed_by in (seller, *sellers()[seller].resells):
        for models in models_by_base_name(listed_by).values():
            yield from models


def _matches(candidates: Iterable[str], name: str) -> Iterator[ModelMatch]:
    for seller in candidates:
        spelling = last_part(name) if seller in _SELLERS_WITH_PATHS else name
        for listed_by in (seller, *sellers()[seller].resells):
            if model := _listed_model(listed_by, spelling):
                yield ModelMatch(seller, listed_by, model)
                break


def _listed_model(seller: str, name: str) -> ListedModel | None:
    # The patterns alone would price `gemini-2.5-pro-ultra` as `gemini-2.5-pro`, so the base name
    # must agree too.
    models = models_by_base_name(seller).get(base_name(name), ())
    for spelling in (name, _DASHLESS_DATE.sub(r"-\1-\2-\3", name)):
        for model in models:
            if re.match(model.pattern, spelling):
                return model
    return None


def _input_plus_output_price(match: ModelMatch) -> Fraction:
    prices = match.model.prices[-1].tiers[0]
    return Fraction(prices.get("input", 0)) + Fraction(prices.get("output", 0))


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
def models_by_base_name(seller: str) -> dict[str, list[ListedModel]]:
    index: dict[str, list[ListedModel]] = {}
    for model in msgspec.json.decode(sellers()[seller].models, type=list[ListedModel]):
        for name in model.base_names:
            index.setdefault(name, []).append(model)
    return index


def _decode(converted: bytes) -> dict[str, Seller]:
    return {seller.id: seller for seller in msgspec.json.decode(converted, type=list[Seller])}


def _fingerprint() -> int:
    """A checksum of the installed prices and of the code that converts them.

    It is in the name of the cached file, so that no version reads a file that another one wrote.
    """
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
