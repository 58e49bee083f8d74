"""The variables that put a program, and all that it starts, inside a run."""

import json
import os
from pathlib import Path

from outlay.protocol import ScopeSpec

# With any of these, an agent could raise its own caps.
_OWNER_ONLY = ("OUTLAY_ADMIN_TOKEN", "OUTLAY_REDIS_URL")


def agent_environment(
    *, url: str, scopes: list[ScopeSpec], service: str, boot: Path
) -> dict[str, str]:
    """This process's variables, for a program whose run is the last of `scopes`."""
    environment = {name: value for name, value in os.environ.items() if name not in _OWNER_ONLY}
    own_path = environment.get("PYTHONPATH")
    others = [path for path in own_path.split(os.pathsep) if path != str(boot)] if own_path else []
    return environment | {
        "OUTLAY_URL": url,
        "OUTLAY_RUN_ID": scopes[-1]["id"],
        "OUTLAY_SCOPE": json.dumps(scopes),
        "OUTLAY_DEFAULT_SERVICE": service,
        "PYTHONPATH": os.pathsep.join([str(boot), *others]),
    }
