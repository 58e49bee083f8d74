"""One run of an agent, be it a graph or an AgentExecutor: its scope, and the tools that it runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

from outlay.hooks.frameworks.agents import open_agent
from outlay.hooks.frameworks.langchain.steps import StepCalls
from outlay.modes import Mode
from outlay.runtime import runtime
from outlay.scopes.current import Inside
from outlay.scopes.opening import OpenScopes


class AgentRun:
    """A stream belongs to the scope that it was made in, but begins only when it is first read."""

    def __init__(
        self, agent: Any, default_name: str, tools: Mapping[str, Any], config: Mapping[str, Any]
    ) -> None:
        tool, node = calling_tool(), config["metadata"].get("langgraph_node")
        is_named = agent.name not in (None, default_name)
        self.agent = agent
        self.name: str = agent.name if is_named else tool or node or default_name
        self.is_node = bool(node) and not tool
        self.tools = tools  # by name, those that the agent runs itself
        # A graph around this one may run the tools that this one's model asks for.
        outer = current_run.get() if self.is_node else None
        self.outer_tools: dict[str, Any] = {**outer.outer_tools, **outer.tools} if outer else {}
        self._thread_id = config["configurable"].get("thread_id")
        self._made_in = runtime.scopes.snapshot()
        self.scopes: OpenScopes
        self.calls: StepCalls | None = None  # only for a graph with a checkpointer

    async def begin(self, mode: Mode) -> Self:
        with Inside(self._made_in or runtime.scopes.snapshot()):
            self.scopes = await open_agent(mode, self.name, self._thread_id)
        return self

    @contextmanager
    def inside(self) -> Iterator[None]:
        token = current_run.set(self)
        try:
            with self.scopes.inside():
                yield
        finally:
            current_run.reset(token)

    def close(self, error: BaseException | None = None) -> None:
        self.scopes.close(error)

    def ends_with_tools(self) -> bool:
        """Whether the results of the tools that are now running are the run's answer."""
        return False


current_run: ContextVar[AgentRun | None] = ContextVar("outlay_langchain_run", default=None)

# The name of the tool that is running, and the depth of the scope that it was called in.
running_tool = ContextVar[tuple[str, int] | None]("outlay_langchain_tool", default=None)


def calling_tool() -> str | None:
    """The name of the tool that the caller is in, unless it is in an agent that the tool runs."""
    name, depth = running_tool.get() or (None, None)
    return name if depth == runtime.scopes.current().depth else None


def current_calls() -> StepCalls | None:
    run = current_run.get()
    return run.calls if run else None


def config_in(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """The config that was given to a method such as `invoke(input, config)`."""
    return args[1] if len(args) > 1 else kwargs.get("config")
