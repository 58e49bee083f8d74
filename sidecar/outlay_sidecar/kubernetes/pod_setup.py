"""Fills the volume that a pod's agents mount."""

import shutil
from pathlib import Path

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes import layout
from outlay_sidecar.launch.payload import write_payload


def fill(volume: Path, agent_token: str | None) -> None:
    shell = shutil.which(layout.SHELL)
    if shell is None:
        raise ConfigError("this image has no static busybox; build it from Outlay's Dockerfile")
    for folder in (layout.GUARD, layout.ENTRY, layout.INHERITED):
        (volume / folder).mkdir(exist_ok=True)
    write_payload(volume / layout.GUARD)
    shutil.copy(shell, volume / layout.SHELL)
    entry = Path(__file__).with_name("pod_sitecustomize.py")
    shutil.copyfile(entry, volume / layout.ENTRY / "sitecustomize.py")
    if agent_token is not None:
        (volume / layout.AGENT_TOKEN).write_text(agent_token)
