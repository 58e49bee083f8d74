"""Guards plain functions: the `tool` decorator, and a dispatcher for hand-written loops."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, overload

from outlay.errors import ConfigError
from outlay.modes import ASYNC, BLOCKING, Mode, run_blocking
from outlay.protocol import MAX_ID_LENGTH, Effect
from outlay.tools import known
from outlay.tools.approval import arequest_budget, request_budget
from outlay.tools.effects import REQUEST_BUDGET, STRICTEST_FIRST, KeyRule, Tool
from outlay.tools.keys import KEY_PARAMETER
from outlay.tools.notices import ToolRefusal
from outlay.tools.operations import Operation, perform, turn_away

T = TypeVar("T")
Function = Callable[..., T]

# `functools.wraps` copies it, so it is still found under other decorators.
DECLARATION = "__outlay_tool__"


def describe(name: str, *functions: object) -> Tool:
    """The tool that a framework calls `name`, with what a decorator on its function says."""
    for function in functions:
        if isinstance(declared := getattr(function, DECLARATION, None), Tool):
            return declared if declared.name == name else replace(declared, name=name)
    return Tool(name)


class _Parameters:
    """A function's parameters, less the key, which its callers and the model never see."""

    def __init__(self, function: Function[Any]) -> None:
        self.all = inspect.signature(function)
        self.takes_key = KEY_PARAMETER in self.all.parameters
        shown = [each for each in self.all.parameters.values() if each.name != KEY_PARAMETER]
        self.shown = self.all.replace(parameters=shown)
        self._rest = next((each.name for each in shown if each.kind is each.VAR_KEYWORD), "")
        self.defaults = {p.name: p.default for p in shown if p.default is not p.empty}

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if self.takes_key:
            kwargs = {name: value for name, value in kwargs.items() if name != KEY_PARAMETER}
        return self.defaults | self.shown.bind(*args, **kwargs).arguments

    def by_name(self, bound: dict[str, Any]) -> dict[str, Any]:
        """The arguments that say which action this is."""
        named = {k: v for k, v in bound.items() if k not in ("self", "cls", self._rest)}
        return named | dict(bound.get(self._rest, ()))

    def with_key(self, bound: dict[str, Any], key: str) -> inspect.BoundArguments:
        return inspect.BoundArguments(self.all, bound | {KEY_PARAMETER: key})


@overload
def tool(function: Function[T], /) -> Function[T]: ...
@overload
def tool(
    *, effect: Effect | None = None, name: str | None = None, key: Function[object] | None = None
) -> Callable[[Function[T]], Function[T]]: ...
def tool(
    function: Function[Any] | None = None,
    /,
    *,
    effect: Effect | None = None,
    name: str | None = None,
    key: Function[object] | None = None,
) -> Any:
    """Charge a function's calls to the tool budget. At zero it returns the refusal, unrun.

    `name` is what the model calls it, if that is not the function's name. `key` takes any of its
    arguments by name, and returns what makes two calls the same action.
    """
    if effect not in (None, *STRICTEST_FIRST):
        raise ConfigError(f"A tool's effect is read, write or destructive, not {effect!r}.")
    if name is not None and not (isinstance(name, str) and 0 < len(name) <= MAX_ID_LENGTH):
        raise ConfigError(f"A tool's name must be text of 1 to {MAX_ID_LENGTH} characters.")

    def decorate(function: Function[Any]) -> Function[Any]:
        _check(function)
        parameters = _Parameters(function)
        rule = None if key is None else _key_rule(key, parameters)
        declared = Tool(name or function.__name__, effect, rule, function)
        guarded = _guard(function, declared, parameters)
        vars(guarded).update({DECLARATION: declared, "__signature__": parameters.shown})
        known.declared.add(declared, guarded)
        return guarded

    return decorate if function is None else decorate(function)


def _check(function: object) -> None:
    if not inspect.isroutine(function):
        raise ConfigError(
            f"@outlay.tool(effect=...) takes a function, not a {type(function).__name__}. Put it "
            "directly above the `def`, below any framework's decorator."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError("@outlay.tool cannot guard a generator: it has no result to refuse with.")


def _key_rule(key: Function[object], parameters: _Parameters) -> KeyRule:
    if not callable(key):
        raise ConfigError("A tool's key must be a function, like `lambda order_id: order_id`.")
    taken = inspect.signature(key).parameters.values()
    takes_all = any(each.kind is each.VAR_KEYWORD for each in taken)
    names = {each.name for each in taken if each.kind is not each.VAR_KEYWORD}
    if unknown := names - parameters.shown.parameters.keys():
        raise ConfigError(f"The key takes {', '.join(sorted(unknown))}, which the tool does not.")

    def rule(arguments: Mapping[str, Any]) -> object:
        given = parameters.defaults | dict(arguments)
        if not names <= given.keys():
            return None  # the model left one out, and the framework is about to say so
        return key(**(given if takes_all else {name: given[name] for name in names}))

    return rule


def _guard(function: Function[Any], declared: Tool, parameters: _Parameters) -> Function[Any]:
    returns_dict = "dict" in str(parameters.all.return_annotation).lower().partition("[")[0]

    async def call(mode: Mode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            bound = parameters.bind(args, kwargs)
        except TypeError as error:
            await turn_away(mode, declared.name)
            raise TypeError(f"{function.__qualname__}() {error}") from None

        async def execute(operation: Operation) -> Any:
            if not parameters.takes_key:
                return await mode.call(function, *args, **kwargs)
            keyed = parameters.with_key(bound, operation.key)
            return await mode.call(function, *keyed.args, **keyed.kwargs)

        result = await perform(mode, "decorator", declared, parameters.by_name(bound), execute)
        if isinstance(result, ToolRefusal):
            return result.details if returns_dict else str(result)
        return result

    @wraps(function)
    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        return await call(ASYNC, args, kwargs)

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        return run_blocking(call(BLOCKING, args, kwargs))

    return guarded_async if inspect.iscoroutinefunction(function) else guarded


class Dispatcher:
    """Runs the tool that the model asked for: `dispatch(name, arguments)`, or `dispatch.acall`.

    The result is the tool's own, or JSON text that tells the model why the tool did not run.
    """

    def __init__(self, tools: Mapping[str, Function[Any]] | Iterable[Function[Any]]) -> None:
        named = tools if isinstance(tools, Mapping) else {_name_of(each): each for each in tools}
        self._tools = {
            name: (describe(name, function), function, _Parameters(function))
            for name, function in named.items()
        }
        for declared, _, _ in self._tools.values():
            known.declared.add(declared, self)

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
            function = request_budget if mode.blocking else arequest_budget
            declared, parameters = Tool(name), _Parameters(function)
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
            await turn_away(mode, name)
            return _not_run("InvalidArguments", f"{name} did not run: {error}")

        async def execute(operation: Operation) -> Any:
            key = {KEY_PARAMETER: operation.key} if parameters.takes_key else {}
            result = function(**{**given, **key})
            return await result if not mode.blocking and inspect.isawaitable(result) else result

        result = await perform(mode, "dispatcher", declared, parameters.by_name(bound), execute)
        return str(result) if isinstance(result, ToolRefusal) else result


def dispatcher(tools: Mapping[str, Function[Any]] | Iterable[Function[Any]]) -> Dispatcher:
    """The dispatch function for these tools. Make it before the first model request."""
    return Dispatcher(tools)


def _name_of(function: Function[Any]) -> str:
    declared: Tool | None = getattr(function, DECLARATION, None)
    return declared.name if declared else function.__name__


def _not_run(error: str, hint: str) -> str:
    return json.dumps({"error": error, "hint": hint})
