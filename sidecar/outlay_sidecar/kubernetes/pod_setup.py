"""Fills the volume that a pod's agents mount. It runs in the pod's first init container."""

import shutil
from pathlib import Path

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes import names
from outlay_sidecar.payload import write_payload


def fill_volume(volume: Path, agent_token: str | None) -> None:
    shell = shutil.which(names.SHELL)
    if shell is None:
        raise ConfigError("this image has no static busybox; build it from Outlay's Dockerfile")
    for folder in (names.GUARD, names.ENTRY, names.INHERITED):
        (volume / folder).mkdir(exist_ok=True)
    write_payload(volume / names.GUARD)
    shutil.copy(shell, volume / names.SHELL)
    entry = Path(__file__).with_name("pod_sitecustomize.py")
    shutil.copyfile(entry, volume / names.ENTRY / "sitecustomize.py")
    if agent_token is not None:
        (volume / names.AGENT_TOKEN).write_text(agent_token)
