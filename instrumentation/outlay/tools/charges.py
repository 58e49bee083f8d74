"""A tool call in the ledger."""

from typing import NamedTuple

from outlay import session
from outlay.modes import Mode
from outlay.protocol import MAX_ID_LENGTH, Effect, Message
from outlay.scopes import Scope


class Charge(NamedTuple):
    id: str
    decision: Message

    @property
    def granted(self) -> bool:
        return bool(self.decision["decision"] == "granted")


async def charge(mode: Mode, scope: Scope, name: str, effect: Effect, key: str) -> Charge:
    message = _message(name, effect, key)
    decision = await session.current().decide(mode, message, scope, undo="refund_tool")
    return Charge(message["id"], decision)


def charge_late(scope: Scope, name: str, effect: Effect, key: str) -> str:
    """Count a call that has been made, whether or not it fits. Returns the charge's id."""
    message = _message(name, effect, key) | {"already_sent": True}
    session.current().tell(message, scope)
    return str(message["id"])


def _message(name: str, effect: Effect, key: str) -> Message:
    tool = name[:MAX_ID_LENGTH] or "(unnamed)"
    return {"op": "charge_tool", "id": session.new_id(), "tool": tool, "effect": effect, "key": key}


def refund(charge_id: str) -> None:
    """Does not wait, but is seen by this process's next charge."""
    session.current().tell({"op": "refund_tool", "id": charge_id})
