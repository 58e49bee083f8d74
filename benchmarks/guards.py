"""Outlay and each peer under the same cap, each in its strictest mode. See docs/peers.md."""

import json
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.provider import INPUT_TOKENS
from benchmarks.rig import HERE, Rig, Server, guarded_by, peer

OUTPUT_TOKENS = 1000
CALLS_IN_CAP = 10.5
# Shortened for Outlay and Hardcap alike, to keep the wait for a dead replica's holds short.
LEASE_SECONDS = 5


def usd(input_tokens: float, output_tokens: float) -> float:
    """At gpt-4o's prices."""
    return (input_tokens * 2.5 + output_tokens * 10) / 1e6


def tokens(input_tokens: float, output_tokens: float) -> float:
    return input_tokens + output_tokens


CAP_USD = round(CALLS_IN_CAP * usd(INPUT_TOKENS, OUTPUT_TOKENS), 9)
CAP_TOKENS = round(CALLS_IN_CAP * tokens(INPUT_TOKENS, OUTPUT_TOKENS))


@dataclass
class Deployment:
    """Where an agent runs and what it calls. A library has no replica."""

    url: str
    replica: Server | None = None
    python: Path = Path(sys.executable)
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Guard:
    name: str
    deploy: Callable[[Rig], Deployment]
    cap: float = CAP_USD
    measure: Callable[[float, float], float] = usd
    lacks_its_database: bool = False


def _outlay(rig: Rig) -> Deployment:
    budget = {"name": "cap", "scope": "run", "max_cost": CAP_USD}
    sidecar = rig.sidecar(json.dumps({"budgets": [budget], "lease_ms": LEASE_SECONDS * 1000}))
    return Deployment(rig.provider.url, sidecar, env=guarded_by(sidecar) | {"OUTLAY_RUN_ID": "r"})


def _hardcap(rig: Rig) -> Deployment:
    strictest = {"accounting": "reserve", "estimator": "max_tokens", "on_overrun": "truncate"}
    gateway = rig.hardcap(CAP_TOKENS, strictest | {"reservation_ttl_s": LEASE_SECONDS})
    return Deployment(gateway.url, gateway)


def _litellm(rig: Rig) -> Deployment:
    upstream = {"model": "openai/gpt-4o", "api_base": f"{rig.provider.url}/v1", "api_key": "test"}
    config = {
        "model_list": [{"model_name": "gpt-4o", "litellm_params": upstream}],
        "router_settings": {"num_retries": 0},
        "general_settings": {
            "master_key": "sk-benchmark-master",
            "custom_auth": "litellm_keys.authenticate",
            "custom_auth_run_common_checks": True,
            "fail_closed_budget_enforcement": True,
            "coordination_redis": {"url": rig.redis.url},
            # The stand-in provider would bill the request for its list of models.
            "disable_model_info_refresh": True,
        },
    }
    shutil.copy(HERE / "litellm_keys.py", rig.folder)
    # Without these, LiteLLM downloads each table.
    tables = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
    env = {f"LITELLM_LOCAL_{table}": "True" for table in tables.split()} | {"CAP_USD": str(CAP_USD)}
    flags = ("--config", rig.write(json.dumps(config)), "--host", "127.0.0.1", "--port")
    gateway = rig.serve(peer("litellm") / "litellm", *flags, env=env)
    return Deployment(gateway.url, gateway)


def _agentbudget(rig: Rig) -> Deployment:
    return Deployment(rig.provider.url, python=peer("agentbudget") / "python")


def _shekel(rig: Rig) -> Deployment:
    # Its warning that a dropped stream went uncounted would land inside the table.
    env = {"REDIS_URL": rig.redis.url, "PYTHONWARNINGS": "ignore:shekel"}
    return Deployment(rig.provider.url, python=peer("shekel") / "python", env=env)


GUARDS = (
    Guard("Outlay", _outlay),
    Guard("Hardcap", _hardcap, CAP_TOKENS, tokens),
    Guard("LiteLLM", _litellm, lacks_its_database=True),
    Guard("AgentBudget", _agentbudget),
    Guard("Shekel", _shekel),
)
