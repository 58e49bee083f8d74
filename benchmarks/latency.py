"""Time added to a call, beside Hardcap and through every other interface."""

from benchmarks.report import row, table
from benchmarks.rig import Rig, guarded_by
from benchmarks.timing import Arm, interleave

_PACED = {"calls": 300, "turn": 1, "pause_s": 0.05}


def beside_hardcap(rig: Rig) -> None:
    guard, hardcap = guarded_by(rig.sidecar()), rig.hardcap()
    columns = ("Direct p50", "Outlay p50", "Hardcap p50", "Ratio", "Outlay p99", "Hardcap p99")
    table("Milliseconds added through the OpenAI SDK", "Call", *columns)
    for name, kind, size, pace in (
        ("Sync", "chat", 40, {"calls": 4000}),
        ("Async", "chat_async", 40, {"calls": 4000}),
        ("100 KB prompt", "chat", 100_000, {"calls": 1000}),
        ("Sync, with 50 ms idle before each call", "chat", 40, _PACED),
    ):
        direct = Arm(rig, kind, rig.provider.url, size=size)
        ours = Arm(rig, kind, rig.provider.url, guard, size)
        theirs = Arm(rig, kind, hardcap.url, size=size)
        interleave(direct, ours, theirs, **pace)
        p50s = (ours.p50 - direct.p50, theirs.p50 - direct.p50)
        p99s = (ours.p99 - direct.p99, theirs.p99 - direct.p99)
        row(name, direct.p50, *p50s, p50s[0] / p50s[1], *p99s)


def interfaces(rig: Rig) -> None:
    guard = guarded_by(rig.sidecar())
    table("Milliseconds through each interface, p50", "Interface", "Bare", "Added", "Share")
    for name, kind, size, calls in (
        ("OpenAI chat", "chat", 40, 1000),
        ("OpenAI chat, over a WebSocket", "chat_by_websocket", 40, 1000),
        ("OpenAI chat, 1 MB prompt", "chat", 10**6, 200),
        ("OpenAI chat, 10 MB prompt", "chat", 10**7, 40),
        ("OpenAI chat, 2,000-chunk stream", "chat_stream", 40, 200),
        ("OpenAI chat, tracing on", "chat_traced", 40, 1000),
        ("OpenAI Responses", "responses", 40, 1000),
        ("Anthropic messages", "anthropic", 40, 1000),
        ("Gemini", "gemini", 40, 1000),
        ("Bedrock Converse", "bedrock", 40, 1000),
        ("A model request by bare httpx", "raw_http", 40, 1000),
        ("Other traffic by httpx", "other_http", 40, 1000),
    ):
        bare, guarded = (Arm(rig, kind, rig.provider.url, env, size) for env in (None, guard))
        interleave(bare, guarded, calls=calls, turn=max(calls // 50, 1))
        added = guarded.p50 - bare.p50
        row(name, bare.p50, added, f"{added / bare.p50:.1%}")
    for name, kind in (
        ("A read tool", "read_tool"),
        ("A write tool", "tool"),
        ("Opening and closing a run", "scope"),
        ("Reserve and settle by the HTTP API, with httpx2", "http_api"),
    ):
        interleave(arm := Arm(rig, kind, rig.provider.url, guard), calls=1000)
        row(name, "", arm.p50, "")
