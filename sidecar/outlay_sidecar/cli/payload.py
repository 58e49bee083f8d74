"""`outlay payload`: the guard, as plain files."""

from pathlib import Path
from typing import Annotated

import typer

from outlay_sidecar.cli.output import print_line


def payload(folder: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False)]) -> None:
    """Copy the guard into DIR, as plain files.

    Prints the folder to put first on PYTHONPATH, for a Python that has no Outlay installed.
    """
    from outlay_sidecar.payload import write_payload

    write_payload(folder)
    print_line(str(folder.absolute() / "boot"))
