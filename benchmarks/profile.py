"""Where a call's processor time goes, by process. It reads /proc, so it needs Linux."""

from pathlib import Path

from benchmarks.report import row, table
from benchmarks.rig import Rig, guarded_by
from benchmarks.timing import Arm

CALLS, ROUNDS = 500, 10


def _microseconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1000


def profile(rig: Rig) -> None:
    sidecar, hardcap = rig.sidecar(), rig.hardcap()
    arms = {
        "Direct": (Arm(rig, "chat", rig.provider.url), []),
        "Outlay": (Arm(rig, "chat", rig.provider.url, guarded_by(sidecar)), [sidecar, rig.redis]),
        "Hardcap": (Arm(rig, "chat", hardcap.url), [hardcap, rig.redis]),
    }
    totals = {name: [0.0, 0.0, 0.0] for name in arms}
    for arm, _ in arms.values():
        arm.call(CALLS)
    for _ in range(ROUNDS):
        for name, (arm, servers) in arms.items():
            pids = [arm.pid, *(server.process.pid for server in servers)]
            before = list(map(_microseconds, pids))
            arm.call(CALLS)
            for place, pid in enumerate(pids):
                totals[name][place] += (_microseconds(pid) - before[place]) / CALLS / ROUNDS
    columns = ("Arm", "Agent", "Sidecar or gateway", "Redis")
    table("Microseconds of processor time for one call at a time", *columns)
    for name, microseconds in totals.items():
        row(name, *map(round, microseconds))
