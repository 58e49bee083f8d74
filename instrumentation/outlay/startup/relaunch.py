"""Carries an injected guard through `opentelemetry-instrument`.

That launcher puts a `sitecustomize` of its own first on PYTHONPATH, which runs no other.
"""

import os
from typing import Any, NoReturn


def keep_boot_first(launcher: Any) -> None:
    def execl(program: str, *arguments: str) -> NoReturn:
        boot = os.environ["OUTLAY_BOOT"]
        others = [path for path in os.environ["PYTHONPATH"].split(os.pathsep) if path != boot]
        os.environ["PYTHONPATH"] = os.pathsep.join([boot, *others])
        os.execl(program, *arguments)

    launcher.execl = execl
