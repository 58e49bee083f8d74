"""Times several arms against each other, in turns, so that all meet the same machine."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Mapping
from statistics import median, quantiles

from benchmarks.rig import HERE, Rig


class Arm:
    """A process of its own, so that no arm runs through another's patches."""

    def __init__(
        self, rig: Rig, kind: str, url: str, env: Mapping[str, str] | None = None, size: int = 40
    ) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = rig.spawn(
            sys.executable, HERE / "caller.py", kind, url, size, env=env, **pipes
        )
        self.milliseconds: list[float] = []

    def call(self, count: int) -> list[float]:
        print(count, file=self._process.stdin, flush=True)
        return [seconds * 1000 for seconds in json.loads(self._process.stdout.readline())]

    @property
    def pid(self) -> int:
        return self._process.pid

    def stop(self) -> None:
        self._process.communicate()

    @property
    def p50(self) -> float:
        return median(self.milliseconds)

    @property
    def p99(self) -> float:
        return quantiles(self.milliseconds, n=100)[98]


def interleave(*arms: Arm, calls: int, turn: int = 20, pause_s: float = 0) -> None:
    """Warm each arm up, then let each make `turn` calls back to back, in shuffled rounds."""
    for arm in arms:
        arm.call(max(calls // 10, 2))
    chance = random.Random(0)
    for _ in range(calls // turn):
        for arm in chance.sample(arms, len(arms)):
            arm.milliseconds += arm.call(turn)
            time.sleep(pause_s)
    for arm in arms:
        arm.stop()
