"""Whether the sidecars can decide, and how quickly."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from dashboards.generator.panels import SECONDS, Panel, bars, figure, lines, page
from dashboards.generator.promql import IRREGULAR, RANGE, REFUSED, STEP, once


def _rate(counter: str, by: str) -> str:
    return f"sum by ({by}) (rate({counter}[$__rate_interval]))"


def _percentiles(buckets: str) -> dict[str, str]:
    return {
        f"p{rank}": f"histogram_quantile({rank / 100}, {_rate(buckets, 'le')})" for rank in (50, 99)
    }


def dashboard() -> Dashboard:
    panels: list[Panel] = [
        figure(
            "Sidecars reporting",
            "Agents that cannot reach a sidecar send nothing. If this is fewer than you run, "
            "check the missing ones' logs and `/healthz`.",
            "count(outlay_store_up)",
        ),
        figure(
            "Sidecars without their store",
            "These refuse every request. Check Redis, and the network between; the sidecar's log "
            "has the error.",
            "sum(1 - outlay_store_up)",
            alarm_at=1,
        ),
        figure(
            "Sidecars on an old policy",
            "The file could not be reloaded, so the last good policy is in force. Run "
            "`outlay check` on it.",
            "sum(1 - outlay_policy_valid)",
            alarm_at=1,
        ),
        figure(
            "Sent unchecked",
            "Calls that agents set to fail open made while no sidecar answered, as they reported "
            "afterwards. Check what those runs spent, and add a replica.",
            REFUSED.growth(RANGE, where='mode="fail_open"'),
            alarm_at=1,
        ),
        lines(
            "Time to decide a model request",
            "Inside the sidecar, with the trip to Redis. Above a few milliseconds, check the "
            "sidecar's CPU limit, then Redis's latency.",
            _percentiles('outlay_decision_duration_seconds_bucket{op="reserve"}'),
            SECONDS,
        ),
        lines(
            "Messages answered",
            "A sidecar uses one core. If decisions slow down as this rises, add replicas.",
            {"{{op}}": _rate("outlay_decision_duration_seconds_count", "op") + " > 0"},
            "ops",
        ),
        lines(
            "Requests holding budget",
            "Model requests in flight. A level that does not fall means hung streams: set "
            "timeouts on the agents' clients.",
            {"holds": f"sum({once('outlay_holds')})"},
        ),
        lines(
            "Waits for other requests' holds",
            "How long requests queued because others held the rest of a budget. Shorten it with "
            "lower output limits, fewer calls at once, or a higher cap.",
            _percentiles("outlay_wait_duration_seconds_bucket"),
            SECONDS,
        ),
        lines(
            "Messages not carried out",
            "unavailable: check the store. invalid or conflict: a client is at fault, and its "
            "error says how.",
            {"{{error}}": _rate("outlay_problems_total", "error")},
            "ops",
        ),
        bars(
            "Overruns and lost counters",
            "overrun: a bill was above its hold, so check that model's entry in the policy. "
            "lost: Redis dropped a counter, so check its persistence.",
            {"{{kind}}": IRREGULAR.growth(STEP, "kind", 'kind=~"overrun|lost"')},
        ),
        lines(
            "Requests for approval",
            "Filed (pending) and decided, per hour. If many time out, nobody is seeing them: set "
            "the policy's approval webhook.",
            {"{{status}}": "3600 * " + _rate("outlay_approval_events_total", "status")},
        ).span(24),
    ]
    return page("health", "Sidecar health", "6h", panels)
