"""Times whole processes, and takes the medians of measurements made in turns."""

import os
import random
import subprocess
import time
from collections.abc import Callable, Mapping
from statistics import median


def process_ms(*command: object, env: Mapping[str, str]) -> float:
    """From start to exit. A command that fails is an error, since failing is quick."""
    started = time.perf_counter()
    ended = subprocess.run([*map(str, command)], env={**os.environ, **env}, capture_output=True)
    milliseconds = (time.perf_counter() - started) * 1000
    assert ended.returncode == 0, (command, ended.stderr.decode())
    return milliseconds


def medians(*arms: Callable[[], float], rounds: int) -> list[float]:
    """One round to warm up, then shuffled rounds, so that all arms meet the same machine."""
    figures: list[list[float]] = [[] for _ in arms]
    chance = random.Random(0)
    for _ in range(1 + rounds):
        for number in chance.sample(range(len(arms)), len(arms)):
            figures[number].append(arms[number]())
    return [median(each[1:]) for each in figures]
