"""Runs the tools of a hand-written loop."""

import inspect
import json
from collections.abc import Iterable, Mapping
from typing import Any

from outlay.errors import ConfigError
from outlay.modes import ASYNC, BLOCKING, Mode, run_blocking
from outlay.tools.decorator import DECLARATION, Function, GetTools, Parameters, describe
from outlay.tools.keys import KEY_PARAMETER
from outlay.tools.known import REQUEST_BUDGET, Registry, Tool
from outlay.tools.notices import ToolRefusal, with_count
from outlay.tools.operations import Operation


class Dispatcher:
    """Runs the tool that the model asked for: `dispatch(name, arguments)`, or `dispatch.acall`.

    The result is the tool's own, or JSON text that tells the model why the tool did not run.
    Under a tool cap, a write that the model asked for has the count after any result in prose.
    """

    def __init__(
        self,
        get_tools: GetTools,
        declared_tools: Registry,
        functions: Mapping[str, Function] | Iterable[Function],
        request_budget: Mapping[Mode, Function],
    ) -> None:
        if not isinstance(functions, Mapping):
            functions = {_name_of(each): each for each in functions}
        self._get_tools, self._request_budget = get_tools, request_budget
        self._tools = {
            name: (describe(name, function), function, Parameters(function))
            for name, function in functions.items()
        }
        for declared, _, _ in self._tools.values():
            declared_tools.add(declared, self)

    def __call__(self, name: str, arguments: str | Mapping[str, Any] | None = None) -> Any:
        return run_blocking(self._dispatch(BLOCKING, name, arguments))

    async def acall(self, name: str, arguments: str | Mapping[str, Any] | None = None) -> Any:
        return await self._dispatch(ASYNC, name, arguments)

    async def _dispatch(
        self, mode: Mode, name: str, arguments: str | Mapping[str, Any] | None
    ) -> Any:
        if name in self._tools:
            declared, function, parameters = self._tools[name]
        elif name == REQUEST_BUDGET:
            function = self._request_budget[mode]
            declared, parameters = Tool(name), Parameters(function)
        else:
            return _not_run("UnknownTool", f"The tools are: {', '.join(self._tools)}.")
        if mode.blocking and inspect.iscoroutinefunction(function):
            raise ConfigError(f"The tool {name!r} is async. Use `await dispatch.acall(...)`.")
        try:
            given = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments or {}
            if not isinstance(given, Mapping):
                raise TypeError("the arguments must be a JSON object")
            bound = parameters.bind((), given)
        except (ValueError, TypeError, RecursionError) as error:
            await self._get_tools().skip(mode, name)
            return _not_run("InvalidArguments", f"{name} did not run: {error}")

        async def execute(operation: Operation) -> Any:
            key = {KEY_PARAMETER: operation.key} if parameters.takes_key else {}
            result = function(**{**given, **key})
            if not mode.blocking and inspect.isawaitable(result):
                result = await result
            return with_count(result, operation.count_for("dispatcher"))

        named = parameters.by_name(bound)
        result = await self._get_tools().perform(mode, "dispatcher", declared, named, execute)
        return str(result) if isinstance(result, ToolRefusal) else result


def _name_of(function: Function) -> str:
    declared: Tool | None = getattr(function, DECLARATION, None)
    return declared.name if declared else function.__name__


def _not_run(error: str, hint: str) -> str:
    return json.dumps({"error": error, "hint": hint})
