"""Enters the manual's commands as a reader would, and compares what they print."""

import os
import re
import sys
from pathlib import Path

import httpx2

from tests.launch.harness import Shell
from tests.rig.programs import eventually, free_port

# These commands are left out of an example whose other commands are run.
COMMANDS_NOT_RUN = {
    "pip install": "installs from a registry",
    "scripts/test": "is this test suite",
    "kubectl": "needs a cluster",
    "helm upgrade": "needs a cluster, so `helm template` is run with its arguments instead",
}


class Terminal(Shell):
    """A reader's shell, in an empty folder, with Outlay installed."""

    def __init__(self, folder):
        super().__init__(folder)
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{self.env['PATH']}"
        self.env["no_proxy"] = "127.0.0.1"
        self.ports = {}  # the port of a test's own server, by the port that the manual gives

    def use(self, sidecar):
        self.env |= sidecar.env | {"OUTLAY_ADMIN_TOKEN": sidecar.options.admin_token}
        return sidecar

    def localize(self, command):
        """Points the command at the test's servers. Any other local address is an error."""
        address = re.compile(r"(?:127\.0\.0\.1|localhost):(\d+)")
        return address.sub(lambda found: f"127.0.0.1:{self.ports[int(found[1])]}", command)

    def enter(self, command, exit_code=0):
        assert not command.startswith(tuple(COMMANDS_NOT_RUN))
        result = self.run("bash", "-o", "pipefail", "-c", self.localize(command))
        assert result.returncode == exit_code, result.stdout + result.stderr
        return result

    def serve(self, command):
        """Starts `outlay serve` on a free port in place of its usual one."""
        port = self.ports[7878] = free_port()
        server = self.start(
            "bash", "-c", f"exec {self.localize(command)}", env={"OUTLAY_PORT": str(port)}
        )

        def is_listening():
            assert server.poll() is None, server.stderr.read()
            try:
                return httpx2.get(f"http://127.0.0.1:{port}/openapi.json", verify=False).is_success
            except httpx2.ConnectError:
                return False

        eventually(is_listening)
        return f"http://127.0.0.1:{port}"


def commands(example):
    """The commands of an example that can be run here."""
    return [each for each in example.commands if not each.startswith(tuple(COMMANDS_NOT_RUN))]


def fill_in(synopsis, **values):
    """Makes a command of a synopsis, with every optional part given."""
    command = re.sub(r"[\[\]]|\.\.\.", "", synopsis)
    return re.sub(r"\b[A-Z]+\b", lambda name: values[name[0]], command)


def assert_shown(shown, printed):
    """Each line that the manual shows was printed, apart from its figures and what … leaves out."""

    def without_figures(text):
        return re.sub(" +", " ", re.sub(r"\d([\d,.]*\d)?", "0", text))

    for line in without_figures(shown).splitlines():
        pattern = ".*".join(map(re.escape, line.split("…")))
        assert re.search(f"(?m)^{pattern}$", without_figures(printed)), f"{line}\n{printed}"
