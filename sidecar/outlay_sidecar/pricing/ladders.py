"""Exact token rates that step up with the size of the input."""

from collections.abc import Iterable
from fractions import Fraction

Card = dict[str, Fraction]  # USD per million tokens, by kind of token
Ladder = dict[int, Card]  # a card for input above each size; 0 is always there


def card_above(ladder: Ladder, start: int) -> Card:
    return ladder[max(step for step in ladder if step <= start)]


def scaled(ladder: Ladder, factor: Fraction) -> Ladder:
    return {
        start: {kind: rate * factor for kind, rate in card.items()}
        for start, card in ladder.items()
    }


def dearest(ladders: Iterable[Ladder]) -> Ladder:
    """Each rate at its highest among the ladders."""
    ladders = list(ladders)
    starts = sorted({start for ladder in ladders for start in ladder})
    return {start: highest(card_above(ladder, start) for ladder in ladders) for start in starts}


def highest(cards: Iterable[Card]) -> Card:
    rates: Card = {}
    for card in cards:
        for kind, rate in card.items():
            rates[kind] = max(rate, rates.get(kind, rate))
    return rates


def completed(partial: Ladder, standard: Ladder) -> Ladder:
    """Fills in the kinds and steps that a service tier leaves out, in proportion to the standard.

    Left as they are, they would bill a long or cached priority call at a short or standard rate.
    """
    steps = partial if len(partial) > 1 else {0: partial[0]} | _steps_like(partial[0], standard)
    return {
        start: _kinds_like(card_above(steps, start), card_above(standard, start))
        for start in sorted(steps | standard)
    }


def stepped(base: Card, tiers: Ladder) -> Ladder:
    """A policy's rates. A kind that a tier leaves out rises as the tier's input rate does."""
    return {0: base} | {start: _kinds_like(tiers[start], base) for start in sorted(tiers)}


def _steps_like(base: Card, standard: Ladder) -> Ladder:
    return {
        start: {kind: rate * _ratio(card, standard[0], kind) for kind, rate in base.items()}
        for start, card in standard.items()
    }


def _kinds_like(card: Card, model: Card) -> Card:
    factor = _ratio(card, model, "input")
    return {kind: rate * factor for kind, rate in model.items()} | card


def _ratio(card: Card, other: Card, kind: str) -> Fraction:
    """Never below 1: what is not published is not assumed to be cheaper."""
    if not card.get(kind) or not other.get(kind):
        return Fraction(1)
    return max(Fraction(1), card[kind] / other[kind])
