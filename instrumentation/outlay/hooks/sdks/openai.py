"""The openai package, with its clients for Azure and Bedrock."""

from typing import Any

from outlay.hooks.sdks import stainless


def install(base_client: Any) -> None:
    stainless.install(base_client, provider_of, above_retries="request")


def provider_of(client: Any) -> str:
    return "azure" if hasattr(client, "_azure_ad_token") else "openai"
