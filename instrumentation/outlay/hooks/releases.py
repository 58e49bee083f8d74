"""Finds which release of a library a program has loaded, and whether its hooks are made for it."""

import re
import sys
from importlib.machinery import PathFinder
from importlib.metadata import distributions
from pathlib import Path

from outlay.hooks.table import Row


def check(row: Row) -> tuple[str | None, str | None]:
    """The library's version if that is recorded, and what is wrong with it if anything is."""
    assert row.versions
    version = _version(row)
    lowest, first_too_new = map(_numbers, row.versions.split(","))
    if version and not lowest <= _numbers(version) < first_too_new:
        return version, f"it is outside {row.versions}"
    # With no version and no entry points, this is a package of the program's own of the same name.
    if version or any(has_module(row, name) for name in row.entry_modules):
        for name in row.hooks:
            if not has_module(row, name):
                return version, f"{name} is gone"
    return version, None


def has_module(row: Row, name: str) -> bool:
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
