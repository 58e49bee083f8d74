"""Whose prices apply to a model at a host, and which of their listings it is."""

import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from outlay_sidecar.pricing.sources.genai import Listing, listings_by_stem, sellers
from outlay_sidecar.pricing.sources.names import last_part, stem

# Hosts that genai-prices does not know.
_MORE_HOSTS = {
    "openai": r"[a-z]+\.api\.openai\.com",
    "aws": r"(.*\.)?bedrock[a-z-]*\.[a-z0-9-]+\.(vpce\.)?(amazonaws\.com|api\.aws)",
    "together": r"api\.together\.ai",
}
# Their model names may come as the last part of an ARN or a resource path.
_USE_PATHS = ("aws", "google")
_CLOUDS = ("aws", "azure", "google")
_DASHLESS_DATE = re.compile(r"-(20\d\d)(\d\d)(\d\d)$")


class Match(NamedTuple):
    seller: str  # who sends the bill
    lister: str  # whose list has the price: the seller, or one whose models it resells
    listing: Listing


def sellers_at(host: str) -> list[str]:
    """More than one for a router; none for a proxy or a server of one's own."""
    return [
        seller.id
        for seller in sellers().values()
        if re.match(seller.url_pattern, f"https://{host}/")
        or (seller.id in _MORE_HOSTS and re.fullmatch(_MORE_HOSTS[seller.id], host))
    ]


def find(api: str, host: str, name: str) -> Match | None:
    if known := sellers_at(host):
        return max(_matches(known, name), key=_headline_price, default=None)
    return find_at_maker(api, name)


def find_at_maker(api: str, name: str) -> Match | None:
    """For a host that is not known, or no host. The name may say where to look: `groq/...`."""
    prefix, _, rest = name.partition("/")
    if prefix in sellers() and (match := next(_matches([prefix], rest), None)):
        return match
    for spelling in dict.fromkeys((name, last_part(name))):
        makers = [s.id for s in sellers().values() if s.makes and re.match(s.makes, spelling)]
        first = [api] if api in _CLOUDS else []
        if match := next(_matches([*first, *makers, "openai", "aws"], spelling), None):
            return match
    return None


def find_anywhere(name: str) -> Match | None:
    return find_at_maker("", name) or next(_matches(sellers(), name), None)


def all_listed(seller: str) -> Iterator[Match]:
    for lister in (seller, *sellers()[seller].resells):
        for listings in listings_by_stem(lister).values():
            yield from (Match(seller, lister, listing) for listing in listings)


def _matches(candidates: Iterable[str], name: str) -> Iterator[Match]:
    for seller in candidates:
        spelling = last_part(name) if seller in _USE_PATHS else name
        for lister in (seller, *sellers()[seller].resells):
            if listing := _listing(lister, spelling):
                yield Match(seller, lister, listing)
                break


def _listing(lister: str, name: str) -> Listing | None:
    """The stem must agree too, or `gemini-2.5-pro-ultra` would be priced as `gemini-2.5-pro`."""
    listings = listings_by_stem(lister).get(stem(name), ())
    for spelling in (name, _DASHLESS_DATE.sub(r"-\1-\2-\3", name)):
        for listing in listings:
            if re.match(listing.pattern, spelling):
                return listing
    return None


def _headline_price(match: Match) -> Fraction:
    card = match.listing.prices[-1].ladder[0]
    return Fraction(card.get("input", 0)) + Fraction(card.get("output", 0))
