"""Writes to the terminal. Ids, names and reasons come from agents, so all text is escaped."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from outlay_sidecar.reports.formatting import printable


def say(*lines: str) -> None:
    """Write a message to stderr, so that stdout has only results or the agent's own output."""
    try:
        print("outlay:", "\n        ".join(map(printable, lines)), file=sys.stderr, flush=True)
    except OSError:
        # Stderr is closed. Without this, Python would fail to flush it and change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def print_line(text: str = "") -> None:
    print(printable(text))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print one line for each row, never wrapped or cut, so that ids can be copied and searched.

    A heading that starts with `>` aligns its column to the right.
    """
    from rich.cells import cell_len

    lines = [[heading.lstrip(">").upper() for heading in headings]]
    lines += [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for heading, width, cell in zip(headings, widths, line, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if heading.startswith(">") else cell + padding)
        print("  ".join(cells).rstrip())
