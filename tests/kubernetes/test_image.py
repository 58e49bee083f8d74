"""Builds the Dockerfile with buildah, and runs the image.

It takes minutes, root and a base image, so it runs only if TEST_IMAGE_BASE names one: an image
that buildah can find, or a folder that debootstrap made.
"""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from tests.kubernetes.release import ROOT, RUNAWAY
from tests.rig.programs import eventually, free_port, require

BASE = os.environ.get("TEST_IMAGE_BASE", "")


@pytest.mark.skipif(not BASE, reason="set TEST_IMAGE_BASE to build the image")
@pytest.mark.timeout(1800)
def test_the_image_builds_and_serves(tmp_path, images, provider):
    storage = ["--storage-driver=vfs", f"--root={tmp_path}/root", f"--runroot={tmp_path}/run"]
    program = [require("buildah"), *storage]

    def buildah(*arguments):
        return subprocess.check_output([*program, *arguments], text=True).strip()

    base = BASE
    if Path(BASE).is_dir():
        empty = buildah("from", "scratch")
        buildah("add", empty, BASE, "/")
        buildah("commit", "--rm", empty, base := "localhost/base")
    buildah("build", "--isolation=chroot", f"--build-arg=BASE={base}", "--tag=outlay", ROOT)
    print(buildah("images", "--format={{.Name}} {{.Size}}"))
    container = buildah("from", "--pull-never", "localhost/outlay")

    (volume := tmp_path / "volume").mkdir()
    volume.chmod(0o777)
    (volume / "policy.yaml").write_text("budgets: [{name: b, scope: run, max_model_requests: 2}]")
    run = ["run", "--isolation=chroot", f"--volume={volume}:/outlay"]
    assert buildah(*run, container, "id", "-u") == "65532"
    buildah(*run, container, "outlay", "pod-setup", "/outlay")
    assert subprocess.run(["ldd", volume / "busybox"], capture_output=True).returncode != 0

    port, token = free_port(), "a-token-for-agents"
    serve = f"outlay serve --host=127.0.0.1 --port={port} --policy=/outlay/policy.yaml"
    command = [*program, *run, f"--env=OUTLAY_TOKEN={token}", container, *serve.split()]
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        assert server.poll() is None
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/readyz").is_success

    with subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True) as server:
        try:
            eventually(is_ready, 120)
            guard = {"PYTHONPATH": f"{volume}/pod", "OUTLAY_URL": url, "OUTLAY_TOKEN": token}
            env = images["agent:1"] | provider.env | guard
            agent = subprocess.run(["python", "-c", RUNAWAY], env=env, capture_output=True)
        finally:
            os.killpg(server.pid, signal.SIGTERM)
    assert b"BudgetExhausted" in agent.stderr
    assert provider.calls == 2
