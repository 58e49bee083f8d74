"""Every library that the guard patches: its versions, its hooks, and what they are needed for."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from outlay.protocol import Feature


class Row:
    """One library.

    package         What a program imports.
    features        What cannot be enforced without the hooks. With none, they only add comfort.
    hooks           By the module whose import sets them, the functions under `outlay.hooks` that
                    take a `Patcher` and that module. `*.name` is a module of that name in any
                    package that has no hook of its own for it.
    optional_hooks  The same, for modules that only some releases in the range have.
    versions        The range that the tests hold. Without one, any release whose hooks fit will do.
    distribution    What pip installs, if that is not the package's name.
    entry_points    The methods that any use of the library passes through, in releases far outside
                    the range too. If the hooks do not fit, `misfits` stops the work there.
    calls_model     A function that says whether a call of an entry point is bound for a model.
    """

    def __init__(
        self,
        package: str,
        features: tuple[Feature, ...],
        hooks: dict[str, str],
        *,
        optional_hooks: dict[str, str] | None = None,
        versions: str | None = None,
        distribution: str | None = None,
        entry_points: tuple[str, ...] = (),
        calls_model: str | None = None,
    ) -> None:
        self.package, self.features = package, features
        self.hooks, self.optional_hooks = hooks, optional_hooks or {}
        self.versions, self.distribution = versions, distribution or package
        self.entry_points, self.calls_model = entry_points, calls_model
        self.entry_modules = {entry_point.partition(":")[0] for entry_point in entry_points}


MODEL_CALLS: tuple[Feature, ...] = ("model_calls",)
TOOL_CAPS: tuple[Feature, ...] = ("tool_caps",)
AGENT_SCOPES: tuple[Feature, ...] = ("agent_scopes",)
BAGGAGE: tuple[Feature, ...] = ("baggage",)

# Every model call is caught in one of these.
HTTP_LIBRARIES = (
    Row(
        "httpx",
        MODEL_CALLS,
        {"httpx": "http.httpx:install"},
        versions=">=0.23,<1",
        entry_points=("httpx:Client.send", "httpx:AsyncClient.send"),
        calls_model="model_calls:in_httpx",
    ),
    Row(
        "httpx2",
        MODEL_CALLS,
        {"httpx2": "http.httpx:install"},
        versions=">=2,<3",
        entry_points=("httpx2:Client.send", "httpx2:AsyncClient.send"),
        calls_model="model_calls:in_httpx",
    ),
    Row(
        "urllib3",
        MODEL_CALLS,
        {"urllib3.connectionpool": "http.urllib3:install"},
        versions=">=1.26,<3",
        entry_points=("urllib3.connectionpool:HTTPConnectionPool.urlopen",),
        calls_model="model_calls:in_urllib3",
    ),
    # It needs no hook of its own, but earlier releases send some requests round urllib3's.
    Row(
        "requests",
        MODEL_CALLS,
        {},
        versions=">=2.29,<3",
        entry_points=("requests.sessions:Session.send",),
        calls_model="model_calls:in_requests",
    ),
    Row(
        "aiohttp",
        MODEL_CALLS,
        {"aiohttp": "http.aiohttp:install"},
        versions=">=3.12,<4",
        entry_points=("aiohttp:ClientSession._request",),
        calls_model="model_calls:in_aiohttp",
    ),
    Row(
        "websockets",
        MODEL_CALLS,
        {
            "websockets.sync.client": "http.websockets:install",
            "websockets.asyncio.client": "http.websockets:install_async",
        },
        versions=">=13,<18",
        entry_points=("websockets.uri:WebSocketURI.__init__",),
        calls_model="model_calls:in_websockets",
    ),
)

SDKS = (
    Row(
        "openai",
        MODEL_CALLS,
        {"openai._base_client": "sdks.stainless:install_openai"},
        optional_hooks={"openai.lib.responses_tool_runner": "sdks.refusals:install_openai_runner"},
        versions=">=1.60,<4",
        entry_points=(
            "openai._base_client:SyncAPIClient.request",
            "openai._base_client:AsyncAPIClient.request",
        ),
        calls_model="model_calls:in_openai",
    ),
    Row(
        "anthropic",
        MODEL_CALLS,
        {"anthropic._base_client": "sdks.stainless:install_anthropic"},
        versions=">=0.49,<3",
        entry_points=(
            "anthropic._base_client:SyncAPIClient.request",
            "anthropic._base_client:AsyncAPIClient.request",
        ),
        calls_model="model_calls:in_anthropic",
    ),
    Row(
        "google.genai",
        MODEL_CALLS,
        {"google.genai._api_client": "sdks.google:install"},
        optional_hooks={
            "google.genai._gaos.basesdk": "sdks.google:install_interactions",
            "google.genai._interactions._base_client": "sdks.google:install_v1_interactions",
            "google.genai._interactions_continuation": "sdks.google:install_continuations",
            "google.genai._interactions_websocket": "sdks.google:install_socket",
        },
        versions=">=1.75,<4",
        distribution="google-genai",
        entry_points=("google.genai._api_client:BaseApiClient._build_request",),
        calls_model="model_calls:in_google",
    ),
    Row(
        "botocore",
        MODEL_CALLS,
        {"botocore.endpoint": "sdks.botocore:install"},
        versions=">=1.35,<2",
        entry_points=("botocore.client:BaseClient._make_api_call",),
        calls_model="model_calls:in_botocore",
    ),
    Row(
        "aiobotocore",
        MODEL_CALLS,
        {"aiobotocore.endpoint": "sdks.botocore:install_async"},
        versions=">=3,<4",
        entry_points=("aiobotocore.client:AioBaseClient._make_api_call",),
        calls_model="model_calls:in_botocore",
    ),
    Row(
        "litellm",
        (),
        {"litellm.litellm_core_utils.exception_mapping_utils": "sdks.refusals:install_litellm"},
    ),
)

_EXECUTOR_METHODS = tuple(
    f"AgentExecutor.{name}" for name in ("invoke", "ainvoke", "stream", "astream", "iter")
)

FRAMEWORKS = (
    Row(
        "agents",
        TOOL_CAPS + AGENT_SCOPES,
        {
            "agents": "frameworks.openai_agents.runs:install",
            "agents.mcp.util": "frameworks.openai_agents.runs:install_mcp",
        },
        versions=">=0.10.5,<1",
        distribution="openai-agents",
        entry_points=(
            "agents.run:Runner.run",
            "agents.run:Runner.run_sync",
            "agents.run:Runner.run_streamed",
        ),
    ),
    Row(
        "langchain_core",
        TOOL_CAPS,
        {
            "langchain_core.tools.base": "frameworks.langchain.tools:install",
            "langchain_core.language_models.chat_models": "frameworks.langchain.models:install",
        },
        versions=">=0.3,<2",
        distribution="langchain-core",
        entry_points=("langchain_core.tools:BaseTool.run", "langchain_core.tools:BaseTool.arun"),
    ),
    Row(
        "langchain",
        TOOL_CAPS + AGENT_SCOPES,
        {},
        optional_hooks={
            "langchain.agents.agent": "frameworks.langchain.executor:install",
            "langchain.tools.tool_node": "frameworks.langchain.graphs:install_langchains_tool_node",
        },
        versions=">=0.3,<2",
        entry_points=tuple(f"langchain.agents.agent:{each}" for each in _EXECUTOR_METHODS),
    ),
    Row(
        "langchain_classic",
        TOOL_CAPS + AGENT_SCOPES,
        {"langchain_classic.agents.agent": "frameworks.langchain.executor:install"},
        versions=">=1,<2",
        distribution="langchain-classic",
        entry_points=tuple(f"langchain_classic.agents.agent:{each}" for each in _EXECUTOR_METHODS),
    ),
    Row(
        "langgraph",
        TOOL_CAPS + AGENT_SCOPES,
        {"langgraph.pregel.main": "frameworks.langchain.graphs:install"},
        optional_hooks={
            "langgraph.prebuilt.tool_node": "frameworks.langchain.graphs:install_tool_node"
        },
        versions=">=0.6,<2",
        entry_points=("langgraph.pregel:Pregel.stream", "langgraph.pregel:Pregel.astream"),
    ),
    Row(
        "pydantic_ai",
        TOOL_CAPS + AGENT_SCOPES,
        {
            "pydantic_ai.agent": (
                "frameworks.pydantic_ai.runs:install frameworks.pydantic_ai.tools:install"
            )
        },
        versions=">=1,<3",
        distribution="pydantic-ai-slim",
        entry_points=("pydantic_ai.agent:Agent.iter",),
    ),
    Row(
        "mcp",
        TOOL_CAPS,
        {"mcp.client.session": "frameworks.mcp:install"},
        versions=">=1,<3",
        entry_points=("mcp.client.session:ClientSession.call_tool",),
    ),
    Row(
        "smolagents",
        TOOL_CAPS,
        {"smolagents.agents": "frameworks.smolagents:install"},
        versions=">=1.20,<2",
        entry_points=("smolagents.agents:MultiStepAgent.run", "smolagents.tools:Tool.__call__"),
    ),
)

# Limits hold without these. They let a refusal arrive as itself, and keep control tools free.
COURTESIES = (
    Row("stainless", (), {"*._base_client": "sdks.stainless:install_any"}),
    Row(
        "portkey_ai",
        (),
        {"portkey_ai.api_resources.base_client": "sdks.refusals:install_portkey"},
    ),
    Row(
        "instructor",
        (),
        {},
        optional_hooks={
            "instructor.retry": "sdks.instructor:install",
            "instructor.core.retry": "sdks.instructor:install",
            "instructor.v2.core.retry": "sdks.instructor:install",
        },
    ),
    Row("crewai", (), {"crewai.agent": "sdks.refusals:install_crewai"}),
    Row(
        "strands",
        (),
        {"strands.agent.agent": "sdks.refusals:install_strands sdks.control_tools:install_strands"},
    ),
    Row(
        "llama_index",
        (),
        {"llama_index.core.program.function_program": "sdks.control_tools:install_llama_index"},
    ),
    Row("autogen_core", (), {"autogen_core.tools": "sdks.control_tools:install_autogen"}),
    Row(
        "autogen_agentchat",
        (),
        {"autogen_agentchat.teams._group_chat._base_group_chat": "sdks.refusals:install_autogen"},
    ),
)

# Where work leaves the scopes that it was in, or enters a process from outside.
CONTEXT = (
    Row("os", MODEL_CALLS, {"os": "context.commands:install_system"}),
    Row("subprocess", MODEL_CALLS, {"subprocess": "context.commands:install_subprocess"}),
    Row("uvloop", MODEL_CALLS, {"uvloop": "context.commands:install_uvloop"}),
    Row("threading", MODEL_CALLS, {"threading": "context.workers:install_threads"}),
    Row(
        "concurrent",
        MODEL_CALLS,
        {
            "concurrent.futures._base": "context.workers:install_callbacks",
            "concurrent.futures.thread": "context.workers:install_thread_executors",
            "concurrent.futures.process": "context.workers:install_process_executors",
        },
    ),
    Row(
        "multiprocessing",
        MODEL_CALLS,
        {
            "multiprocessing.process": "context.workers:install_processes",
            "multiprocessing.pool": "context.workers:install_pools",
        },
    ),
    Row(
        "gevent",
        MODEL_CALLS,
        {
            "gevent": "context.greenlets:install_gevent",
            "gevent.threadpool": "context.greenlets:install_gevent_threads",
        },
    ),
    Row(
        "eventlet",
        MODEL_CALLS,
        {
            "eventlet": "context.greenlets:install_eventlet",
            "eventlet.tpool": "context.greenlets:install_eventlet_threads",
        },
    ),
    Row("http", BAGGAGE, {"http.client": "context.clients:install_http_client"}),
    Row("httpcore", BAGGAGE, {"httpcore": "context.clients:install_httpcore"}),
    Row("httpcore2", BAGGAGE, {"httpcore2": "context.clients:install_httpcore"}),
    Row("aiohttp", BAGGAGE, {"aiohttp": "context.clients:install_aiohttp"}),
    Row("uvicorn", BAGGAGE, {"uvicorn.config": "context.servers:install_uvicorn"}),
    Row("hypercorn", BAGGAGE, {"hypercorn.app_wrappers": "context.servers:install_hypercorn"}),
    Row("starlette", BAGGAGE, {"starlette.applications": "context.servers:install_starlette"}),
    Row("flask", BAGGAGE, {"flask.app": "context.servers:install_flask"}),
    Row(
        "django",
        BAGGAGE,
        {
            "django.core.handlers.asgi": "context.servers:install_django_asgi",
            "django.core.handlers.wsgi": "context.servers:install_django_wsgi",
        },
    ),
    Row("opentelemetry", BAGGAGE, {"opentelemetry.sdk.trace": "opentelemetry:install_traces"}),
    Row(
        "opentelemetry",
        MODEL_CALLS,
        {"opentelemetry.instrumentation.auto_instrumentation": "context.commands:install_launcher"},
    ),
)

REPORTING = (
    Row("sys", (), {"sys": "uncaught:install", "threading": "uncaught:install_threads"}),
    Row(
        "opentelemetry",
        (),
        {
            "opentelemetry.sdk.trace": "opentelemetry:install_provider",
            "opentelemetry.sdk.trace.export": "opentelemetry:install_processors",
            "opentelemetry.sdk.trace.export.in_memory_span_exporter": (
                "opentelemetry:install_in_memory"
            ),
        },
    ),
)

ROWS = HTTP_LIBRARIES + SDKS + FRAMEWORKS + COURTESIES + CONTEXT + REPORTING

# These hooks would slow every task, so they are set only once a scope is opened in a generator.
TASKS = Row(
    "asyncio",
    MODEL_CALLS,
    {"asyncio": "context.tasks:install_asyncio", "uvloop": "context.tasks:install_uvloop"},
)
