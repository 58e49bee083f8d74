"""Where to hook each SDK and HTTP library, by the module whose import sets the hook."""

HOOKS: dict[str, str] = {
    "httpx": "outlay.sdks.httpx:install",
    "httpx2": "outlay.sdks.httpx:install",
    "aiohttp": "outlay.sdks.aiohttp:install",
    "urllib3.connectionpool": "outlay.sdks.urllib3:install",
    "websockets.sync.client": "outlay.sdks.websockets:install",
    "websockets.asyncio.client": "outlay.sdks.websockets:install_async",
    "openai._base_client": "outlay.sdks.openai:install",
    "anthropic._base_client": "outlay.sdks.anthropic:install",
    "google.genai._api_client": "outlay.sdks.google:install",
    "google.genai._gaos.basesdk": "outlay.sdks.google:install_interactions",
    "google.genai._interactions._base_client": "outlay.sdks.google:install_v1_interactions",
    "google.genai._interactions_continuation": "outlay.sdks.google:install_continuations",
    "google.genai._interactions_websocket": "outlay.sdks.google:install_socket",
    "litellm.litellm_core_utils.exception_mapping_utils": "outlay.sdks.litellm:install",
    "botocore.endpoint": "outlay.sdks.botocore:install",
    "aiobotocore.endpoint": "outlay.sdks.botocore:install_async",
    "opentelemetry.sdk.trace": "outlay.sdks.opentelemetry:install",
    "opentelemetry.sdk.trace.export": "outlay.sdks.opentelemetry:install_processors",
    "opentelemetry.sdk.trace.export.in_memory_span_exporter": (
        "outlay.sdks.opentelemetry:install_in_memory"
    ),
}
