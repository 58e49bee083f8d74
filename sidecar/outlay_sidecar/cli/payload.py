"""`outlay payload`: the guard, as plain files."""

from pathlib import Path
from typing import Annotated

import typer

from outlay_sidecar.cli.output import print_line


def payload(folder: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False)]) -> None:
    """Copy the guard into DIR, for a Python that has no Outlay installed.

    Prints the folder to put first on that program's PYTHONPATH.
    """
    from outlay_sidecar.launch.payload import write_payload

    write_payload(folder)
    print_line(str(folder.absolute() / "boot"))
