"""Where to hook each SDK and HTTP library, by the module whose import sets the hook."""

HOOKS: dict[str, str] = {
    "httpx": "outlay.sdks.httpx:install",
    "httpx2": "outlay.sdks.httpx:install",
    "aiohttp": "outlay.sdks.aiohttp:install",
    "requests": "outlay.sdks.requests:install",
    "openai._base_client": "outlay.sdks.openai:install",
    "anthropic._base_client": "outlay.sdks.anthropic:install",
    "google.genai._api_client": "outlay.sdks.google:install",
    "google.genai._gaos.basesdk": "outlay.sdks.google:install_interactions",
    "botocore.endpoint": "outlay.sdks.botocore:install",
    "aiobotocore.endpoint": "outlay.sdks.botocore:install_async",
}
