"""Tells the tools that only steer an agent from those that act.

Final answers, handoffs and output schemas are offered to the model as tools, but change nothing
outside the program, so they are free. A name alone never shows this: `transfer_to_savings` may move
money, and a forced `SendEmail` may send one. Whatever is in doubt is charged.
"""

import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from outlay.formats.fields import Json, obj, objects


class _Mark(NamedTuple):
    """How a framework's own tool looks in a request."""

    framework: str  # the module that must have been imported
    name: str  # a pattern for the whole name
    says: str = ""  # a pattern for part of the description
    takes: tuple[str, ...] | None = None  # all of its parameters


_MARKS = (
    _Mark("smolagents", "final_answer", takes=("answer",)),
    _Mark("google.adk", "transfer_to_agent", "Transfer the (query|question) to another agent"),
    _Mark("google.adk", "exit_loop", "Exits the loop", takes=()),
    _Mark("google.adk", "set_model_response", "Set your final response"),
    _Mark("google.adk", "finish_task", "Signal that this agent has completed"),
    _Mark("strands", "handoff_to_agent", "Transfer control to another agent in the swarm"),
    _Mark("strands", ".+", "^IMPORTANT: This StructuredOutputTool"),
    _Mark("crewai", "(?i)delegate_work_to_coworker", takes=("task", "context", "coworker")),
    _Mark("crewai", "(?i)ask_question_to_coworker", takes=("question", "context", "coworker")),
    _Mark("crewai", "structured_output", "structured response"),
    _Mark("llama_index.core", "handoff", takes=("to_agent", "reason")),
    _Mark("litellm", "json_tool_call"),
)

# A name that is made only of these says what the reply is, and not what to do.
_OUTPUT_WORDS = (
    "classification|extraction|final|final_?answer|json|output|response|result|schema|structured"
)
_NAMES_AN_OUTPUT = re.compile(f"(?:(?:{_OUTPUT_WORDS})[_-]?)+", re.IGNORECASE)

_SCHEMA_FIELDS = (
    "parameters",
    "parametersJsonSchema",
    "parameters_json_schema",
    "input_schema",
    "inputSchema",
)


# Tools that bear no mark, by name and by description where that is known.
_seen_made: set[tuple[str, str | None]] = set()


def remember(name: str, description: str | None = None) -> None:
    """A hook has seen a framework make this tool as a handoff, or as a schema for output."""
    _seen_made.add((name, description))


def is_control(name: str, forced: str | None, body: Json) -> bool:
    """Whether a call is free. `forced` is the tool that the request makes the model call."""
    in_bedrock = obj(body.get("toolConfig")).get("tools")
    offered = _definitions([body.get("tools"), body.get("functions"), in_bedrock])
    if not (definitions := [each for each in offered if each["name"] == name]):
        return False
    if name == forced and _NAMES_AN_OUTPUT.fullmatch(name):
        return True
    return all(map(_is_a_frameworks_own, definitions))


def _is_a_frameworks_own(definition: Json) -> bool:
    name, description = definition["name"], str(definition.get("description"))
    was_seen = (name, None) in _seen_made or (name, description) in _seen_made
    return was_seen or any(_fits(mark, definition) for mark in _MARKS)


def _fits(mark: _Mark, definition: Json) -> bool:
    return bool(
        mark.framework in sys.modules
        and re.fullmatch(mark.name, definition["name"])
        and re.search(mark.says, str(definition.get("description")))
        and (mark.takes is None or set(mark.takes) == _parameters(definition))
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
