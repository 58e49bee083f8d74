"""Tools of pydantic-ai agents."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType
from typing import Any

from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC
from outlay.runtime import runtime
from outlay.tools import approval
from outlay.tools.decorator import describe
from outlay.tools.keys import KEY_PARAMETER, without_key
from outlay.tools.known import REQUEST_BUDGET, Tool, annotated_effect
from outlay.tools.notices import ToolRefusal
from outlay.tools.operations import Operation, Paused

_FRAMEWORKS_OWN = ("tool-search", "capability-load")


def install(patcher: Patcher, module: ModuleType) -> None:
    manager = require(module, "ToolManager")
    require(manager, "_wrap_error_as_failed", expects=("name", "call", "error"))
    patcher.wrap(manager, "_raw_execute", _execute, expects=("validated", "wrap_validation_errors"))
    patcher.wrap(manager, "for_run_step", _for_run_step, expects=("ctx",))


async def _for_run_step(original: Any, previous: Any, /, *args: Any, **kwargs: Any) -> Any:
    manager = await original(previous, *args, **kwargs)
    if manager is previous or not manager.tools:
        return manager
    rules = await runtime.client.rules(ASYNC)
    tools = {name: await _as_shown(name, tool) for name, tool in manager.tools.items()}
    manager.tools = tools
    if rules["approvals"] and REQUEST_BUDGET not in tools and any(map(_runs_here, tools.values())):
        tools |= await _approval_toolset().get_tools(manager.ctx)
    # An external tool is run by the program, out of sight, so its calls are left to the gate.
    runtime.tools.known.will_dispatch(
        _describe(name, tool) for name, tool in tools.items() if tool.tool_def.kind != "external"
    )
    return manager


def _runs_here(tool: Any) -> bool:
    return tool.tool_def.kind not in ("output", "external")


@cache
def _approval_toolset() -> Any:
    import pydantic_ai

    async def request_budget(**arguments: Any) -> str:
        return await approval.request_budget(ASYNC, runtime.tools, arguments)

    offer = approval.REQUEST_BUDGET_TOOL
    tool = pydantic_ai.Tool.from_schema(
        request_budget, offer["name"], offer["description"], offer["parameters"]
    )
    return pydantic_ai.FunctionToolset([tool])


@dataclass
class _KeyValidator:
    """Stands in for the key while arguments are checked: the real one is derived from them."""

    validator: Any

    def validate_python(self, arguments: Any, **options: Any) -> Any:
        if isinstance(arguments, dict):
            arguments = arguments | {KEY_PARAMETER: "0" * 32}
        return self.validator.validate_python(arguments, **options)

    def validate_json(self, text: str, **options: Any) -> Any:
        with suppress(ValueError, TypeError):  # the real validator tells the model
            text = json.dumps(json.loads(text) | {KEY_PARAMETER: "0" * 32})
        return self.validator.validate_json(text, **options)


async def _as_shown(name: str, tool: Any) -> Any:
    schema = tool.tool_def.parameters_json_schema
    if not (_runs_here(tool) and await runtime.tools.supplies_key(ASYNC, name, schema)):
        return tool
    definition = replace(tool.tool_def, parameters_json_schema=without_key(schema))
    return replace(tool, tool_def=definition, args_validator=_KeyValidator(tool.args_validator))


def _describe(name: str, tool: Any) -> Tool:
    definition = tool.tool_def
    if definition.kind == "output" or definition.tool_kind in _FRAMEWORKS_OWN:
        return Tool(name, "read")
    while source := getattr(tool, "source_tool", None):
        tool = source
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    described = describe(name, getattr(schema, "function", None))
    if not described.effect and (hints := definition.annotations):
        described = replace(described, effect=annotated_effect(hints.read_only, hints.destructive))
    if {"meta", "annotations"} <= (definition.metadata or {}).keys():
        described = replace(described, over_mcp=True)
    return described


async def _execute(original: Any, manager: Any, /, *args: Any, **kwargs: Any) -> Any:
    from pydantic_ai.exceptions import ApprovalRequired, ToolFailed

    [validated] = args
    call, tool, arguments = validated.call, validated.tool, validated.validated_args

    async def execute(operation: Operation) -> Any:
        if tool.toolset is _approval_toolset():
            return await tool.call_func(arguments, validated.ctx)
        keyed = validated
        if isinstance(tool.args_validator, _KeyValidator):
            keyed = replace(validated, validated_args=arguments | {KEY_PARAMETER: operation.key})
        try:
            return await original(manager, keyed, **kwargs)
        except ApprovalRequired as waiting:
            raise Paused(waiting) from None

    described = _describe(call.tool_name, tool)
    result = await runtime.tools.perform(
        ASYNC, "framework", described, arguments, execute, call.tool_call_id
    )
    if not isinstance(result, ToolRefusal):
        return result
    # Not a retry, which the framework allows only so many times.
    failure = ToolFailed(str(result))
    if kwargs.get("wrap_validation_errors", True):
        raise manager._wrap_error_as_failed(call.tool_name, call, failure)
    raise failure
