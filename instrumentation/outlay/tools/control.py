"""Tells the tools that only steer an agent from those that act.

Final answers, handoffs and output schemas are offered to the model as tools, but change nothing
outside the program, so they are free. It takes more than a prefix or a forced choice to show this:
`transfer_to_savings` may move money, and a forced `SendEmail` may send one.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from outlay.calls.caller import Offer
from outlay.formats.fields import Json, obj, objects
from outlay.formats.memory import BoundedTable
from outlay.tools.known import TABLE_SIZE


class _Mark(NamedTuple):
    """How a framework's own tool looks in a request."""

    name: str  # a pattern for the whole name
    says: str = ""  # a pattern for part of the description
    takes: str | None = None  # the parameters that it may have


_MARKS = (
    _Mark("final_answer", takes="answer"),  # smolagents
    _Mark("transfer_to_agent", takes="agent_name"),  # ADK
    _Mark("exit_loop|set_model_response"),  # ADK
    _Mark("finish_task", says="Signal that this agent has completed"),  # ADK
    _Mark("handoff_to_agent", takes="agent_name message context"),  # Strands
    _Mark(".+", says="^IMPORTANT: This StructuredOutputTool"),  # Strands
    _Mark("(?i)delegate_work_to_coworker", takes="task context coworker"),  # CrewAI
    _Mark("(?i)ask_question_to_coworker", takes="question context coworker"),  # CrewAI
    _Mark("structured_output|json_tool_call"),  # CrewAI, LiteLLM
    _Mark("handoff", takes="to_agent reason"),  # LlamaIndex
    _Mark("transfer_to_.+", says=r"^Handoff to \S+\.$", takes=""),  # AutoGen
    _Mark(".+", says="^Correctly extracted `"),  # instructor
)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_OUTPUT_WORDS = frozenset(
    """answer classification classify extract extraction json output parse response result schema
    structured summary""".split()  # noqa: SIM905
)
_ACTION_WORDS = frozenset(
    """add apply approve archive assign book buy call cancel charge close commit create delete
    deploy destroy disable drop edit email enable exec execute grant insert install invite issue
    kill make merge modify move notify open pay place post publish purchase purge push put refund
    remove rename reply reset restart revoke run save schedule sell send set ship start stop store
    submit terminate transfer trigger update upload upsert wire write""".split()  # noqa: SIM905
)
_CONVERSATION_FIELDS = ("messages", "input", "contents")
_STORED_CONVERSATION_FIELDS = (
    "conversation",
    "previous_interaction_id",
    "previous_response_id",
    "thread",
)
_SCHEMA_FIELDS = (
    "parameters",
    "parametersJsonSchema",
    "parameters_json_schema",
    "input_schema",
    "inputSchema",
)


class ControlTools:
    def __init__(self) -> None:
        # Those that bear no mark, by name and by description where that is known.
        self._seen_made = BoundedTable[bool](TABLE_SIZE)

    def remember(self, name: str, description: str | None = None) -> None:
        """A hook has seen a framework make this tool as a handoff, or as a schema for output."""
        self._seen_made.put((name, description), True)

    def includes(self, name: str, offer: Offer) -> bool:
        body = offer.body
        in_bedrock = obj(body.get("toolConfig")).get("tools")
        offered = _definitions([body.get("tools"), body.get("functions"), in_bedrock])
        if not (definitions := [each for each in offered if each["name"] == name]):
            return False
        if name == offer.forced and _names_a_schema(name) and not _may_have_called(name, body):
            return True
        return all(map(self._is_a_frameworks_own, definitions))

    def _is_a_frameworks_own(self, definition: Json) -> bool:
        name, description = definition["name"], str(definition.get("description"))
        was_seen = self._seen_made.get((name, None)) or self._seen_made.get((name, description))
        return was_seen or any(_fits(mark, definition) for mark in _MARKS)


def _names_a_schema(name: str) -> bool:
    """Whether it is named like a type or like output, and not like an action."""
    words = [word.lower() for word in _WORD.findall(name)]
    is_like_one = (name[:1].isupper() and name.isalnum()) or not _OUTPUT_WORDS.isdisjoint(words)
    return is_like_one and _ACTION_WORDS.isdisjoint(words)


def _may_have_called(name: str, body: Json) -> bool:
    """A schema's call ends the conversation. A tool's gets a result, and the loop goes on."""
    if any(map(body.get, _STORED_CONVERSATION_FIELDS)):
        return True
    return f"'name': {name!r}" in repr([body.get(field) for field in _CONVERSATION_FIELDS])


def _fits(mark: _Mark, definition: Json) -> bool:
    return bool(
        re.fullmatch(mark.name, definition["name"])
        and re.search(mark.says, str(definition.get("description")))
        and (mark.takes is None or _parameters(definition) <= set(mark.takes.split()))
    )


def _definitions(holders: Any) -> Iterator[Json]:
    """Each provider nests a tool's definition in its own way, but all give it a name."""
    for holder in holders:
        if "name" in obj(holder):
            yield holder
        else:
            yield from _definitions(objects(holder) or obj(holder).values())


def _parameters(definition: Json) -> set[str]:
    schema = obj(next(filter(None, map(definition.get, _SCHEMA_FIELDS)), None))
    return set(obj(obj(schema.get("json", schema)).get("properties")))
