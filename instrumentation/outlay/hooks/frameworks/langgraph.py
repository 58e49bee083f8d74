"""Scopes for LangGraph, and so for LangChain's agents: each run of a graph, at any depth."""

import sys
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager
from typing import Any

from outlay import scopes
from outlay.hooks.frameworks import agents, langgraph_tools
from outlay.hooks.frameworks.langchain_tools import calling_tool
from outlay.hooks.patching import part, patch
from outlay.modes import Mode
from outlay.scopes import generators
from outlay.scopes.opening import Visit, refusal_in
from outlay.scopes.placement import Placement

_UNNAMED = "LangGraph"


def install(main: Any) -> None:
    """`invoke`, `batch` and the streams of events all come down to these two."""
    graph = part(main, "Pregel")
    patch(graph, "stream", _stream, expects=["input", "config", "stream_mode"])
    patch(graph, "astream", _astream, expects=["input", "config", "stream_mode"])
    patch(graph, "as_tool", langgraph_tools.as_tool)


class _GraphRun:
    """A stream belongs to the scope that it was made in, and is opened when it is first read."""

    def __init__(self, graph: Any, args: Any, kwargs: Any) -> None:
        given = args[1] if len(args) > 1 else kwargs.get("config")
        config = sys.modules["langgraph.pregel.main"].ensure_config(graph.config, given)
        self._made_in = scopes.snapshot()
        self._thread_id = config["configurable"].get("thread_id")
        tool = calling_tool()
        node = config["metadata"].get("langgraph_node")
        self._name = graph.name if graph.name != _UNNAMED else tool or node or _UNNAMED
        self.is_node = bool(node) and not tool
        self._tools = langgraph_tools.GraphTools(graph, self.is_node)
        self._yields_states = kwargs.get("stream_mode") in (None, "values")
        self._last_state: Any = None
        self._visit: Visit

    @contextmanager
    def inside(self) -> Iterator[None]:
        with self._visit.inside(), self._tools.in_use():
            yield

    async def begin(self, mode: Mode) -> "_GraphRun":
        with Placement(self._made_in or scopes.snapshot()):
            self._visit = await agents.begin(mode, self._name, self._thread_id)
        return self

    def end(self, error: BaseException | None = None) -> None:
        # An interrupt, or a command to the parent graph, travels as an exception.
        is_signal = isinstance(error, sys.modules["langgraph.errors"].GraphBubbleUp)
        self._visit.end(None if is_signal else error)

    def seen(self, chunk: Any) -> Any:
        match chunk:
            case ("values", {"messages": _}):
                self._last_state = chunk
            case {"messages": _} if self._yields_states:
                self._last_state = chunk
        return chunk

    def last_word(self, error: Exception) -> Any:
        """The state so far and an explanation, for the parent of a node that has run out.

        Raises the error if it is another, or if the state has no place for a message.
        """
        refusal, explanation = refusal_in(error), agents.explanation(error)
        if not (explanation and refusal and refusal.scope == "thread" and self._last_state):
            raise error
        is_labelled = isinstance(self._last_state, tuple)
        state = self._last_state[1] if is_labelled else self._last_state
        messages = state["messages"]
        if not isinstance(messages, list) or any(_calls_tools(last) for last in messages[-1:]):
            raise error
        message = sys.modules["langchain_core.messages"].AIMessage(explanation, name=self._name)
        state = {**state, "messages": [*messages, message]}
        return ("values", state) if is_labelled else state


def _calls_tools(message: Any) -> bool:
    """Providers reject a history in which a tool call has no result."""
    return bool(getattr(message, "tool_calls", None))


def _stream(wrapped: Any, graph: Any, args: Any, kwargs: Any) -> Generator[Any, Any, Any]:
    run = _GraphRun(graph, args, kwargs)
    chunks = generators.kept(wrapped(*args, **kwargs), run.begin)
    return _with_last_word(run, chunks) if run.is_node else chunks


def _astream(wrapped: Any, graph: Any, args: Any, kwargs: Any) -> AsyncGenerator[Any, Any]:
    run = _GraphRun(graph, args, kwargs)
    chunks = generators.kept_async(wrapped(*args, **kwargs), run.begin)
    return _with_last_word_async(run, chunks) if run.is_node else chunks


def _with_last_word(run: _GraphRun, chunks: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    try:
        yield from map(run.seen, chunks)
    except Exception as error:
        yield run.last_word(error)
    finally:
        chunks.close()


async def _with_last_word_async(
    run: _GraphRun, chunks: AsyncGenerator[Any, Any]
) -> AsyncGenerator[Any, Any]:
    try:
        async for chunk in chunks:
            yield run.seen(chunk)
    except Exception as error:
        yield run.last_word(error)
    finally:
        await chunks.aclose()
