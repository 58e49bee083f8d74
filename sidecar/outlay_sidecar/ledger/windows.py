"""Calendar windows. Each has an account under its own name, so no count is ever reset."""

from datetime import UTC, datetime, timedelta, tzinfo

from outlay_sidecar.policy.model import Window


def window_around(now_ms: int, window: Window, zone: tzinfo) -> tuple[int, int]:
    """The start and end, in Unix milliseconds. Weeks start on Monday."""
    local = datetime.fromtimestamp(now_ms // 1000, zone)
    if window in ("minute", "hour"):
        # These have fixed lengths, so the hour that clocks repeat in autumn is two windows.
        into = local.second + (local.minute * 60 if window == "hour" else 0)
        start_ms = (now_ms // 1000 - into) * 1000
        return start_ms, start_ms + (3_600_000 if window == "hour" else 60_000)

    start = local.replace(hour=0, minute=0, second=0, fold=0)
    if window == "day":
        end = start + timedelta(days=1)
    elif window == "week":
        start -= timedelta(days=start.weekday())
        end = start + timedelta(weeks=1)
    else:
        start = start.replace(day=1)
        end = (start + timedelta(days=31)).replace(day=1)
    return int(start.timestamp()) * 1000, int(end.timestamp()) * 1000


def window_name(starts_ms: int, window: Window, zone: tzinfo) -> str:
    """A day or a month has the same name in every time zone, so changing the zone keeps counts."""
    if window in ("minute", "hour"):
        start = datetime.fromtimestamp(starts_ms // 1000, UTC)
        return f"{start:%Y-%m-%dT%H}" if window == "hour" else f"{start:%Y-%m-%dT%H:%M}"
    return datetime.fromtimestamp(starts_ms // 1000, zone).date().isoformat()
