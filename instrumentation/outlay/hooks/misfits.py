"""Finds whether a library's hooks are made for its release, and does without them if not.

A limit is enforced or refused, never skipped. So the library's entry points, which are the methods
that change least from release to release, raise if a limit that needs the hooks could apply.
Otherwise the library works as it does without Outlay.
"""

import logging
import re
import sys
from importlib.machinery import PathFinder
from importlib.metadata import distributions
from inspect import iscoroutinefunction
from pathlib import Path
from types import ModuleType
from typing import Any

from outlay.errors import BudgetUnenforceable, ConfigError
from outlay.hooks.http.sending import carry_refusal
from outlay.hooks.imports import load
from outlay.hooks.patching import Misfit, Patcher, require
from outlay.hooks.table import HTTP_LIBRARIES, Row
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode
from outlay.protocol import Feature
from outlay.runtime import AgentCaller, runtime

log = logging.getLogger("outlay")

_WHAT: dict[Feature, str] = {
    "model_calls": "limits on model calls",
    "tool_caps": "tool caps",
    "agent_scopes": "agent budgets",
    "baggage": "budgets that follow a request or a trace",
}


def check_release(row: Row) -> tuple[str | None, str | None]:
    """The library's version if that is recorded, and what is wrong with it if anything is."""
    assert row.versions
    version = _version(row)
    lowest, first_too_new = map(_numbers, row.versions.split(","))
    if version and not lowest <= _numbers(version) < first_too_new:
        return version, f"it is outside {row.versions}"
    # With no version and no entry points, this is a package of the program's own of the same name.
    if version or any(_has_module(row, name) for name in row.entry_modules):
        for name in row.hooks:
            if not _has_module(row, name):
                return version, f"{name} is gone"
    return version, None


class Fallback:
    """Takes the place of one library's hooks."""

    def __init__(self, patcher: Patcher, row: Row, version: str | None, problem: str) -> None:
        self._patcher, self._row = patcher, row
        self._release = f"{row.distribution} {version}" if version else f"this {row.distribution}"
        self._problem = problem
        # A package with no recorded version may be the program's own, and only share the name.
        self._is_identified = bool(version or not row.versions)
        if self._is_identified:
            self._log()
            if not any(_has_module(row, name) for name in row.entry_modules):
                self._guard_every_model_call()

    def guard_module(self, name: str, module: ModuleType) -> None:
        """Guard the entry points in a module of the library that has been loaded."""
        for entry_point in self._row.entry_points:
            module_name, _, attribute = entry_point.partition(":")
            if module_name != name:
                continue
            class_name, _, method = attribute.partition(".")
            try:
                self._guard(require(module, class_name), method)
            except Misfit:
                if self._is_identified:
                    self._guard_every_model_call()
            else:
                if not self._is_identified:
                    self._is_identified = True
                    self._log()

    def _guard(self, owner: Any, method: str) -> None:
        calls_model = self._row.calls_model and load(f"outlay.hooks.{self._row.calls_model}")

        async def check_first(mode: Mode, original: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not calls_model or calls_model(*args, **kwargs):
                await self._raise_if_needed(mode)
            return await mode.call(original, *args, **kwargs)

        mode = ASYNC if iscoroutinefunction(require(owner, method)) else BLOCKING
        self._patcher.wrap(owner, method, in_mode(mode, check_first))

    def _guard_every_model_call(self) -> None:
        """This is the last resort, for when nothing shows whether the library is being used."""
        if self._row in HTTP_LIBRARIES:  # its model calls would not be seen at all
            raise ConfigError(self._sentence(["model_calls"]))
        if self._row.features:
            self._patcher.wrap(AgentCaller, "decide", self._check_and_decide)

    async def _check_and_decide(self, decide: Any, caller: Any, mode: Mode, message: Any) -> Any:
        await self._raise_if_needed(mode)
        return await decide(caller, mode, message)

    async def _raise_if_needed(self, mode: Mode) -> None:
        path = await runtime.scopes.resolve(mode)
        left = await runtime.client.remaining_or_fail_open(mode, path)
        # A sidecar that does not say what is needed has not said that a limit may be skipped.
        needs = left.get("needs", self._row.features) if left else ()
        if needed := [feature for feature in self._row.features if feature in needs]:
            raise carry_refusal(BudgetUnenforceable(self._sentence(needed))) from None

    def _sentence(self, features: list[Feature]) -> str:
        what = " or ".join(_WHAT[feature] for feature in features)
        mend = "Upgrade outlay"
        if self._row.versions:
            mend += f", or run: pip install '{self._row.distribution}{self._row.versions}'"
        return f"Outlay cannot enforce {what} with {self._release}: {self._problem}. {mend}"

    def _log(self) -> None:
        if self._row.features:
            sentence = self._sentence(list(self._row.features))
            log.warning("%s. Only work that such a limit applies to is stopped.", sentence)
        else:
            log.warning("Outlay leaves %s as it is: %s.", self._release, self._problem)


def _has_module(row: Row, name: str) -> bool:
    """Whether the library has this module. It imports nothing, being called during an import."""
    folders = _folders(row)
    for part in name.removeprefix(row.package).split(".")[1:]:
        if not (spec := PathFinder.find_spec(part, folders)):
            return False
        folders = list(spec.submodule_search_locations or ())
    return True


def _version(row: Row) -> str | None:
    """Only metadata beside the package counts, since another copy may be installed elsewhere."""
    depth = row.package.count(".")
    beside = [str(Path(folder).parents[depth]) for folder in _folders(row)]
    return next(
        (found.version for found in distributions(name=row.distribution, path=beside)), None
    )


def _folders(row: Row) -> list[str]:
    return list(getattr(sys.modules.get(row.package), "__path__", ()))


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
