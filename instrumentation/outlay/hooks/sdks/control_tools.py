"""Watches frameworks make the handoffs and output schemas that look like any tool in a request."""

from types import ModuleType
from typing import Any

from outlay.hooks.patching import Patcher
from outlay.runtime import runtime


def install_llama_index(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(module, "get_function_tool", _make_output_tool, ("output_cls",))


def install_autogen(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(module.FunctionTool, "__init__", _make_function_tool, ("func",))


def install_strands(patcher: Patcher, module: ModuleType) -> None:
    """Only this older way to ask for output leaves its tool unmarked."""
    if hasattr(module.Agent, "structured_output_async"):
        patcher.wrap(module.Agent, "structured_output_async", _ask_for_output, ("output_model",))


def _make_output_tool(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    tool = original(*args, **kwargs)
    runtime.control_tools.remember(tool.metadata.name)
    return tool


def _make_function_tool(original: Any, tool: Any, /, func: Any, *args: Any, **kwargs: Any) -> None:
    original(tool, func, *args, **kwargs)
    if getattr(func, "__module__", None) == "autogen_agentchat.base._handoff":
        # An agent named `savings` must not make another agent's `transfer_to_savings` free.
        runtime.control_tools.remember(tool.name, tool.description)


def _ask_for_output(
    original: Any, agent: Any, /, output_model: Any, *args: Any, **kwargs: Any
) -> Any:
    runtime.control_tools.remember(getattr(output_model, "__name__", ""))
    return original(agent, output_model, *args, **kwargs)
