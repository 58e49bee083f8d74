"""A tool call in the ledger."""

from typing import NamedTuple

from outlay import session
from outlay.protocol import MAX_ID_LENGTH, Effect, Message
from outlay.scopes import Scope
from outlay.waiting import Mode


class Charge(NamedTuple):
    id: str
    decision: Message

    @property
    def granted(self) -> bool:
        return bool(self.decision["decision"] == "granted")


async def charge(
    mode: Mode, scope: Scope, name: str, effect: Effect, key: str, already_made: bool = False
) -> Charge:
    message: Message = {
        "op": "charge_tool",
        "id": session.new_id(),
        "tool": name[:MAX_ID_LENGTH] or "(unnamed)",
        "effect": effect,
        "key": key,
        "already_sent": already_made,
    }
    decision = await session.current().decide(mode, message, scope, undo="refund_tool")
    return Charge(message["id"], decision)


def refund(charge_id: str) -> None:
    """Does not wait, but is seen by this process's next charge."""
    session.current().tell({"op": "refund_tool", "id": charge_id})
