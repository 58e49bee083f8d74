"""Where to hook each SDK and HTTP library, by the module whose import sets the hook."""

HOOKS: dict[str, str] = {
    "httpx": "outlay.hooks.http.httpx:install",
    "httpx2": "outlay.hooks.http.httpx:install",
    "aiohttp": "outlay.hooks.http.aiohttp:install",
    "urllib3.connectionpool": "outlay.hooks.http.urllib3:install",
    "websockets.sync.client": "outlay.hooks.http.websockets:install",
    "websockets.asyncio.client": "outlay.hooks.http.websockets:install_async",
    "openai._base_client": "outlay.hooks.sdks.openai:install",
    "openai.lib.responses_tool_runner": "outlay.hooks.sdks.openai_runner:install",
    "anthropic._base_client": "outlay.hooks.sdks.anthropic:install",
    "google.genai._api_client": "outlay.hooks.sdks.google:install",
    "google.genai._gaos.basesdk": "outlay.hooks.sdks.google:install_interactions",
    "google.genai._interactions._base_client": "outlay.hooks.sdks.google:install_v1_interactions",
    "google.genai._interactions_continuation": "outlay.hooks.sdks.google:install_continuations",
    "google.genai._interactions_websocket": "outlay.hooks.sdks.google:install_socket",
    "litellm.litellm_core_utils.exception_mapping_utils": "outlay.hooks.sdks.litellm:install",
    "botocore.endpoint": "outlay.hooks.sdks.botocore:install",
    "aiobotocore.endpoint": "outlay.hooks.sdks.botocore:install_async",
    "opentelemetry.sdk.trace": "outlay.hooks.sdks.opentelemetry:install",
    "opentelemetry.sdk.trace.export": "outlay.hooks.sdks.opentelemetry:install_processors",
    "opentelemetry.sdk.trace.export.in_memory_span_exporter": (
        "outlay.hooks.sdks.opentelemetry:install_in_memory"
    ),
}
