"""Reads tool calls in LangChain's messages, and makes the messages that answer them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from outlay.hooks.frameworks.langchain.loaded import loaded_class
from outlay.tools.notices import with_count


def open_calls(messages: Any) -> list[Any]:
    """The calls at the end of a conversation that have no answer. Any other value has none."""
    from langchain_core.messages import AIMessage

    answered: set[str | None] = {None}  # A call with no id cannot be answered.
    for message in reversed(messages) if isinstance(messages, list) else ():
        if not _is_answer(message):
            calls = message.tool_calls if isinstance(message, AIMessage) else []
            return [call for call in calls if call["id"] not in answered]
        answered.add(message.tool_call_id)
    return []


def answers_in(value: Any) -> Iterator[Any]:
    """The tool messages in what a tool or a node returned."""
    if _is_answer(value):
        yield value
    elif _is_command(value):
        yield from answers_in(value.update)
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from answers_in(each)


def answer(text: str, name: str, call_id: str, status: str = "error") -> Any:
    from langchain_core.messages import ToolMessage

    return ToolMessage(text, tool_call_id=call_id, name=name, status=status)


def counted(result: Any, call_id: str, count: str) -> Any:
    """A tool's result, with the count in the message that answers the call."""
    if _is_answer(result) and result.tool_call_id == call_id:
        return result.model_copy(update={"content": counted_content(result.content, count)})
    if type(result) is list:
        return [counted(each, call_id, count) for each in result]
    if _is_command(result) and type(result.update) is dict:
        update = {key: counted(value, call_id, count) for key, value in result.update.items()}
        return replace(result, update=update)
    return result


def counted_content(content: Any, count: str) -> Any:
    """Prose gets the count, as a string or as the last of a list of blocks."""
    match content:
        case list([*others, {"type": "text", "text": text} as last]):
            return [*others, {**last, "text": with_count(text, count)}]
    return with_count(content, count)


def _is_answer(value: Any) -> bool:
    from langchain_core.messages import ToolMessage

    return isinstance(value, ToolMessage)


def _is_command(value: Any) -> bool:
    return isinstance(value, loaded_class("langgraph.types", "Command"))
