"""Guards a plain function as a tool."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any

from outlay.errors import ConfigError
from outlay.modes import ASYNC, BLOCKING, Mode, run_blocking
from outlay.protocol import MAX_ID_LENGTH, Effect
from outlay.signatures import signature
from outlay.tools.keys import KEY_PARAMETER
from outlay.tools.known import STRICTEST_FIRST, KeyRule, Registry, Tool
from outlay.tools.notices import ToolRefusal
from outlay.tools.operations import Operation, Tools

Function = Callable[..., Any]
# A function is decorated when it is defined, and the guard may be set up only after that.
GetTools = Callable[[], Tools]

# The attribute that holds a decorated function's `Tool`. `functools.wraps` copies it, so it is
# still found under other decorators.
DECLARATION = "__outlay_tool__"


def describe(name: str, *functions: object) -> Tool:
    """The tool that a framework calls `name`, with what a decorator on its function says."""
    for function in functions:
        if isinstance(declared := getattr(function, DECLARATION, None), Tool):
            return declared if declared.name == name else replace(declared, name=name)
    return Tool(name)


class Parameters:
    """A function's parameters, less the key, which its callers and the model never see."""

    def __init__(self, function: Function) -> None:
        self.all = signature(function)
        self.takes_key = KEY_PARAMETER in self.all.parameters
        shown = [each for each in self.all.parameters.values() if each.name != KEY_PARAMETER]
        self.shown = self.all.replace(parameters=shown)
        self._rest = next((each.name for each in shown if each.kind is each.VAR_KEYWORD), "")
        self.defaults = {p.name: p.default for p in shown if p.default is not p.empty}

    def shown_annotations(self) -> dict[str, Any]:
        """Some frameworks make a tool's schema from these, and not from its signature."""
        given = {name: each.annotation for name, each in self.shown.parameters.items()}
        given["return"] = self.shown.return_annotation
        return {name: each for name, each in given.items() if each is not self.shown.empty}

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


def decorator(
    get_tools: GetTools,
    declared_tools: Registry,
    effect: Effect | None,
    name: str | None,
    key: Function | None,
) -> Callable[[Function], Function]:
    if effect not in (None, *STRICTEST_FIRST):
        raise ConfigError(f"A tool's effect is read, write or destructive, not {effect!r}.")
    if name is not None and not (isinstance(name, str) and 0 < len(name) <= MAX_ID_LENGTH):
        raise ConfigError(f"A tool's name must be text of 1 to {MAX_ID_LENGTH} characters.")

    def decorate(function: Function) -> Function:
        _check(function)
        parameters = Parameters(function)
        rule = None if key is None else _key_rule(key, parameters)
        declared = Tool(name or function.__name__, effect, rule, function)
        guarded = _guard(get_tools, function, declared, parameters)
        vars(guarded).update({DECLARATION: declared, "__signature__": parameters.shown})
        if parameters.takes_key:
            guarded.__annotations__ = parameters.shown_annotations()
        declared_tools.add(declared, guarded)
        return guarded

    return decorate


def _check(function: object) -> None:
    if not inspect.isroutine(function):
        raise ConfigError(
            f"@outlay.tool(effect=...) takes a function, not a {type(function).__name__}. Put it "
            "directly above the `def`, below any framework's decorator."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError("@outlay.tool cannot guard a generator: it has no result to refuse with.")


def _key_rule(key: Function, parameters: Parameters) -> KeyRule:
    if not callable(key):
        raise ConfigError("A tool's key must be a function, like `lambda order_id: order_id`.")
    taken = signature(key).parameters.values()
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


def _guard(
    get_tools: GetTools, function: Function, declared: Tool, parameters: Parameters
) -> Function:
    returns_dict = "dict" in str(parameters.all.return_annotation).lower().partition("[")[0]

    async def call(mode: Mode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            bound = parameters.bind(args, kwargs)
        except TypeError as error:
            await get_tools().skip(mode, declared.name)
            raise TypeError(f"{function.__qualname__}() {error}") from None

        async def execute(operation: Operation) -> Any:
            if not parameters.takes_key:
                return await mode.call(function, *args, **kwargs)
            keyed = parameters.with_key(bound, operation.key)
            return await mode.call(function, *keyed.args, **keyed.kwargs)

        arguments = parameters.by_name(bound)
        result = await get_tools().perform(mode, "decorator", declared, arguments, execute)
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
