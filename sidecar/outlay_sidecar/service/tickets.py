"""Finds what is needed to end a call, whichever sidecar began it."""

from collections import OrderedDict

from msgspec import json, msgpack

from outlay_sidecar.ledger.batches import Operation
from outlay_sidecar.ledger.client import Store
from outlay_sidecar.ledger.keys import Shard, shard
from outlay_sidecar.ledger.records import Answer, CallRecord, Ticket
from outlay_sidecar.service.problems import Rejected

MAX_REMEMBERED = 10_000

_encode = json.Encoder().encode
read_ticket = json.Decoder(Ticket).decode


def write_ticket(ticket: Ticket) -> str:
    return _encode(ticket).decode()


def require_same_call(answer: Answer, ticket: Ticket) -> None:
    """A first answer is given again only to its own call. Any other would be sent with no hold."""
    if answer.repeated and answer.verdict == "granted":
        first = read_ticket(answer.ticket) if answer.ticket else None
        if not (first and _call_of(first) == _call_of(ticket)):
            raise Rejected("conflict", "That id belongs to another call. Use a random one.")


def _call_of(ticket: Ticket) -> object:
    return ticket.booking.trails, ticket.booking.subject


class Tickets:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._remembered: OrderedDict[str, Ticket] = OrderedDict()

    def remember(self, call_id: str, ticket: Ticket) -> None:
        self._remembered[call_id] = ticket
        if len(self._remembered) > MAX_REMEMBERED:
            self._remembered.popitem(last=False)

    async def take(self, call_id: str) -> Ticket | None:
        """None if the call is unknown or has ended. Does not suspend if the call began here."""
        if ticket := self._remembered.pop(call_id, None):
            return ticket
        call_keys = (each.call(call_id) for each in self._store.shards)
        for stored in await self._store.read_each("get", call_keys):
            if stored and (record := msgpack.decode(stored, type=CallRecord)).ticket:
                return read_ticket(record.ticket)
        return None

    def shards_of(self, call_id: str) -> list[Shard]:
        ticket = self._remembered.get(call_id)
        return [shard(ticket.booking.shard)] if ticket else self._store.shards

    async def end(self, call_id: str, ticket: Ticket | None, operation: Operation) -> Answer:
        """Settle or release. With no ticket, every shard is asked how the call ended."""
        operation["id"] = call_id
        if ticket is None:
            answers = [
                await self._store.run(each, operation | {"call": key}, [key])
                for each in self._store.shards
                if (key := each.call(call_id))
            ]
            return max(answers, key=lambda answer: (bool(answer.ticket), answer.repeated))

        booking, home = ticket.booking, shard(ticket.booking.shard)
        operation["call"] = key = home.call(call_id)
        operation["booking"] = booking.sealed
        return await self._store.run(home, operation, (key, *booking.keys))
