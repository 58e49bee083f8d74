"""Finds LangGraph's classes without importing it, since a program may have only LangChain."""

import sys
from typing import Any


def loaded_class(module: str, name: str) -> Any:
    """A class for `isinstance`, which matches nothing if the program has not imported it."""
    return getattr(sys.modules.get(module), name, ())
