"""Scopes for LangGraph, and so for LangChain's agents: each run of a graph, at any depth."""

import sys
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from outlay.hooks.frameworks.agents import explanation, open_agent
from outlay.hooks.frameworks.langchain import runs
from outlay.hooks.frameworks.langchain.tools import calling_tool
from outlay.hooks.patching import Patcher, require
from outlay.modes import Mode
from outlay.runtime import runtime
from outlay.scopes import generators
from outlay.scopes.current import Inside
from outlay.scopes.opening import OpenScopes, refusal_in

_UNNAMED = "LangGraph"


def install(patcher: Patcher, main: ModuleType) -> None:
    """`invoke`, `batch` and the streams of events all come down to these two."""
    graph = require(main, "Pregel")
    patcher.wrap(graph, "stream", _stream, expects=["input", "config", "stream_mode"])
    patcher.wrap(graph, "astream", _astream, expects=["input", "config", "stream_mode"])
    patcher.wrap(graph, "as_tool", runs.as_tool)


class _GraphRun:
    """A stream belongs to the scope that it was made in, and is opened when it is first read."""

    def __init__(self, graph: Any, args: Any, kwargs: Any) -> None:
        given = args[1] if len(args) > 1 else kwargs.get("config")
        config = sys.modules["langgraph.pregel.main"].ensure_config(graph.config, given)
        self._made_in = runtime.scopes.snapshot()
        self._thread_id = config["configurable"].get("thread_id")
        tool = calling_tool()
        node = config["metadata"].get("langgraph_node")
        self._name = graph.name if graph.name != _UNNAMED else tool or node or _UNNAMED
        self.is_node = bool(node) and not tool
        self._tools = runs.GraphTools(graph, self.is_node)
        self._yields_states = kwargs.get("stream_mode") in (None, "values")
        self._last_state: Any = None
        self._opened: OpenScopes

    @contextmanager
    def inside(self) -> Iterator[None]:
        with self._opened.inside(), self._tools.in_use():
            yield

    async def begin(self, mode: Mode) -> "_GraphRun":
        with Inside(self._made_in or runtime.scopes.snapshot()):
            self._opened = await open_agent(mode, self._name, self._thread_id)
        return self

    def close(self, error: BaseException | None = None) -> None:
        # An interrupt, or a command to the parent graph, travels as an exception.
        is_signal = isinstance(error, sys.modules["langgraph.errors"].GraphBubbleUp)
        self._opened.close(None if is_signal else error)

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
        refusal, words = refusal_in(error), explanation(error)
        if not (words and refusal and refusal.scope == "thread" and self._last_state):
            raise error
        is_labelled = isinstance(self._last_state, tuple)
        state = self._last_state[1] if is_labelled else self._last_state
        messages = state["messages"]
        if not isinstance(messages, list) or any(_calls_tools(last) for last in messages[-1:]):
            raise error
        message = sys.modules["langchain_core.messages"].AIMessage(words, name=self._name)
        state = {**state, "messages": [*messages, message]}
        return ("values", state) if is_labelled else state


def _calls_tools(message: Any) -> bool:
    """Providers reject a history in which a tool call has no result."""
    return bool(getattr(message, "tool_calls", None))


def _stream(original: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
    run = _GraphRun(graph, args, kwargs)
    chunks = generators.in_scope(original(graph, *args, **kwargs), run.begin)
    return _with_last_word(run, chunks) if run.is_node else chunks


def _astream(original: Any, graph: Any, /, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
    run = _GraphRun(graph, args, kwargs)
    chunks = generators.in_scope_async(original(graph, *args, **kwargs), run.begin)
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
