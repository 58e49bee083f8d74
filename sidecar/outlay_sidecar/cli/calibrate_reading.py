"""Fetches a period's runs from the sidecar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import httpx2
import msgspec

from outlay.errors import SidecarUnavailable
from outlay_sidecar.cli.client import call
from outlay_sidecar.schema.history import History, PastRun


def read_runs(client: httpx2.Client, since_ms: int) -> list[PastRun]:
    runs: list[PastRun] = []
    cursor = None
    with _progress_bar() as advance:
        while True:
            page = _read_page(client, since_ms, cursor)
            runs += page.runs
            advance(page)
            if not (cursor := page.cursor):
                return runs


def _read_page(client: httpx2.Client, since_ms: int, cursor: str | None) -> History:
    reply = call(client, "/v1/history", since_ms=since_ms, cursor=cursor)
    try:
        return msgspec.convert(reply, History)
    except msgspec.ValidationError as error:
        raise SidecarUnavailable(f"OUTLAY_URL does not give Outlay's history: {error}") from None


@contextmanager
def _progress_bar() -> Iterator[Callable[[History], None]]:
    if not sys.stderr.isatty():
        yield lambda page: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = ("Reading runs", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda page: bar.update(task, total=page.total, advance=page.read)
