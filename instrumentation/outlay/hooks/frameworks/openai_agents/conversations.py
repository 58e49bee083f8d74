"""Answers the calls that a stopped run of openai-agents leaves in a conversation at OpenAI.

OpenAI stores a reply's calls at once, but their results only with the next request. If that is
refused, it rejects every later request in the conversation.
"""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from outlay.hooks.frameworks.stopped import STOPPED

log = logging.getLogger("outlay")

# The calls that text can answer.
_TEXT_CALLS = ("function_call", "custom_tool_call")
# The most items that OpenAI lists, and adds, in one request.
_PAGE, _BATCH = 100, 20


class Conversation:
    def __init__(self, id: str) -> None:
        self._id = id
        self._results: dict[str, Any] = {}  # by call id
        self._agent: Any = None
        self._config: Any = None

    def begin_turn(self, agent: Any, arguments: Mapping[str, Any]) -> None:
        self._agent, self._config = agent, arguments["run_config"]
        # A resumed run has the results of the calls that finished before it was paused.
        self.remember(arguments.get("original_pre_step_items", ()))

    def remember(self, items: Iterable[Any]) -> None:
        for item in items:
            raw = item.raw_item
            if isinstance(raw, dict) and "call_id" in raw and _is_result(raw.get("type", "")):
                self._results[raw["call_id"]] = raw

    async def answer_open_calls(self) -> None:
        """OpenAI is asked which are open, since a reply that was cut or withheld is stored too."""
        try:
            if not (items := self._items_api()):
                return
            latest = await items.list(self._id, order="desc", limit=_PAGE)
            answers = self._answers_to(latest.data[::-1])
            for start in range(0, len(answers), _BATCH):
                await items.create(self._id, items=answers[start : start + _BATCH])
        except Exception as error:  # The program is still to get the refusal.
            log.warning(
                "Outlay could not answer the open tool calls of the conversation %r (%s). OpenAI "
                "may reject its next turn.",
                self._id,
                type(error).__name__,
            )

    def _items_api(self) -> Any:
        from agents import OpenAIResponsesModel
        from agents.run_internal.turn_preparation import get_model

        model = self._agent and get_model(self._agent, self._config)
        if not isinstance(model, OpenAIResponsesModel):  # Other models ignore the conversation.
            return None
        return model._get_client().conversations.items

    def _answers_to(self, items: list[Any]) -> list[Any]:
        calls = [item for item in items if getattr(item, "call_id", None)]
        answered = {item.call_id for item in calls if _is_result(item.type)}
        answers = []
        for call in (call for call in calls if call.call_id not in answered):
            if result := self._results.get(call.call_id):
                answers.append(result)
            elif call.type in _TEXT_CALLS:
                kind = f"{call.type}_output"
                answers.append({"type": kind, "call_id": call.call_id, "output": STOPPED})
        return answers


def _is_result(item_type: str) -> bool:
    return item_type.endswith("_output")
