"""Runs commands as a user would: as real processes, with a home of their own."""

import os
import subprocess
import sys
import tempfile
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

REPOSITORY = Path(__file__).parents[2]
OUTLAY = str(Path(sys.executable).with_name("outlay"))
PATIENCE = 120

# Calls the model until it is refused. The stand-in provider is reached with the real SDK.
RUNAWAY = """
import openai
client = openai.OpenAI()
for _ in range(20):
    client.chat.completions.create(
        model="gpt-4o", messages=[{"role": "user", "content": "Hi"}], max_completion_tokens=10
    )
"""


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "outlay home"
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("OUTLAY_", "OTEL_", "PYTHONPATH"))
        }
        # Short enough for sockets, and cleared of whatever killed processes leave.
        self._temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.env = inherited | {"OUTLAY_HOME": str(self.home), "TMPDIR": self._temporary.name}
        self._started = []

    def start(self, *command, env=None, **options):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [str(word) for word in command],
            env=self.env | (env or {}),
            cwd=self.folder,
            text=True,
            **streams | options,
        )
        self._started.append(process)
        return process

    def run(self, *command, env=None, input="", **options):
        process = self.start(*command, env=env, **options)
        stdout, stderr = process.communicate(input, timeout=PATIENCE)
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def close(self):
        for process in self._started:
            with process:
                process.kill()
        self._temporary.cleanup()


def is_alive(pid):
    """False for a zombie too: in a container, there may be nothing that reaps orphans."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def foreign_python(folder, *packages):
    """A new virtual environment that has only these packages, linked from this one."""
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/*/site-packages")
    link_packages(site, *packages)
    return folder / "bin/python"


def link_packages(site, *packages):
    """Installs packages and what they require, as links to this environment's copies."""
    for package in _with_requirements(packages):
        for file in package.files:
            if file.parts[0] == "..":
                continue
            # Many distributions share the `opentelemetry` folder.
            part = Path(file if file.parts[0] == "opentelemetry" else file.parts[0])
            if not (site / part).exists() and part.name != "__pycache__":
                (site / part).parent.mkdir(parents=True, exist_ok=True)
                (site / part).symlink_to(package.locate_file(part))


def _with_requirements(requirements):
    found, wanted = {}, [Requirement(text) for text in requirements]
    while wanted:
        requirement = wanted.pop()
        if requirement not in found:
            found[requirement] = package = distribution(requirement.name)
            extras = [{"extra": extra} for extra in ("", *requirement.extras)]
            for further in map(Requirement, package.requires or ()):
                if not further.marker or any(map(further.marker.evaluate, extras)):
                    wanted.append(further)
    return {package.name: package for package in found.values()}.values()
