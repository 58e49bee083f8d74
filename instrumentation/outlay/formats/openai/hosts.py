"""What the hosts of OpenAI's formats accept of the things that Outlay adds or lowers."""

import re

from outlay.formats.base import Request
from outlay.formats.fields import Json, label, limit, obj

LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
OPENAI_LOWEST_LIMIT = 16
CLAUDE_LOWEST_BUDGET = 1_024

_OPENAI_MODEL = re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt-|o\d)")
_OTHER_VENDORS_MODEL = re.compile("stral|llama|deepseek|cohere|phi-", re.IGNORECASE)
_API_VERSION = re.compile(r"api-version=(\d{4}-\d\d)")
# Azure has both `stream_options` and `max_completion_tokens` from this version of its API.
_AZURE_NEWER_FIELDS = "2024-09"
_FOUNDRY_HOSTS = (".models.ai.azure.com", ".inference.ai.azure.com")
_DATABRICKS_HOSTS = (".databricks.com", ".azuredatabricks.net")
_BUDGET_FIELDS = (
    "thinking_budget",
    "thinking_token_budget",
    "thinking_budget_tokens",
    "reasoning_effort",
)
_SHORTEST_FIELDS = ("min_tokens", "min_completion_tokens")
_FIELDS_WITH_A_FLOOR = frozenset({"reasoning", "thinking", *_BUDGET_FIELDS, *_SHORTEST_FIELDS})
_HOSTS_WITH_A_MINIMUM = ("openrouter.ai", "perplexity.ai")


def is_openai_itself(request: Request) -> bool:
    return request.provider == "azure" or request.host.endswith(("openai.com", "azure.com"))


def takes_stream_options(request: Request) -> bool:
    if request.host.endswith(_DATABRICKS_HOSTS):
        return "claude" not in request.model
    # Mistral reports usage without being asked.
    return not (request.host.endswith("mistral.ai") or _lacks_newer_fields(request))


def limit_fields(request: Request) -> tuple[str, ...]:
    """DeepSeek and Ollama accept `max_completion_tokens`, and ignore it."""
    ignores = request.host.endswith(("deepseek.com", "ollama.com", ":11434"))
    return LIMIT_FIELDS[1:] if ignores else LIMIT_FIELDS


def limit_field_to_add(request: Request) -> str:
    """OpenAI's reasoning models reject `max_tokens`, and many hosts know nothing else."""
    if _OPENAI_MODEL.match(request.model) and _is_foundry(request):
        return "max_completion_tokens"
    if _lacks_newer_fields(request) or _OTHER_VENDORS_MODEL.search(request.model):
        return "max_tokens"
    is_openais = is_openai_itself(request) or _OPENAI_MODEL.match(request.model)
    return limit_fields(request)[0] if is_openais else "max_tokens"


def lowest_limit(request: Request, at_least: int = 1) -> int | None:
    """The lowest output limit that the host accepts with this request, if it accepts any."""
    body = request.body
    has_minimum = is_openai_itself(request) or request.host.endswith(_HOSTS_WITH_A_MINIMUM)
    lowest = OPENAI_LOWEST_LIMIT if has_minimum else at_least
    if body.keys().isdisjoint(_FIELDS_WITH_A_FLOOR) and not request.model.endswith(":thinking"):
        return lowest
    shortest = [body.get(name) for name in _SHORTEST_FIELDS]
    if -1 in shortest:
        return None  # Cerebras then writes as much as it can
    floors = (limit(tokens) or 0 for tokens in shortest)
    return max(lowest, _reasoning_budget(body, request.model) + 1, *floors)


def _reasoning_budget(body: Json, model: str) -> int:
    reasoning, thinking = obj(body.get("reasoning")), obj(body.get("thinking"))
    given = [reasoning.get("max_tokens"), thinking.get("budget_tokens")]
    given += map(body.get, _BUDGET_FIELDS)
    budget = max(limit(tokens) or 0 for tokens in given)
    effort = label(reasoning.get("effort") or body.get("reasoning_effort"))
    reasons = budget or reasoning.get("enabled") or effort not in ("", "none")
    # OpenRouter gives Claude a share of the limit for each effort, but never less than its minimum.
    if "claude" in model and (reasons or model.endswith(":thinking")):
        return max(budget, CLAUDE_LOWEST_BUDGET)
    return budget


def _lacks_newer_fields(request: Request) -> bool:
    """Whether this is one of Azure's APIs that reject fields that they do not know."""
    if obj(request.body).get("data_sources") or _is_foundry(request):
        return True
    version = _API_VERSION.search(request.query)
    return version is not None and version[1] < _AZURE_NEWER_FIELDS


def _is_foundry(request: Request) -> bool:
    """Whether it goes to Foundry's own inference API, and not to the one that copies OpenAI's."""
    on_resource = request.host.endswith(".azure.com") and request.path.startswith("/models/")
    return on_resource or request.host.endswith(_FOUNDRY_HOSTS)
