"""The anthropic package, with its clients for Bedrock, Vertex and the other clouds."""

from typing import Any

from outlay.sdks import stainless


def install(base_client: Any) -> None:
    # Below the SDK's middleware and its span, so that both see a refusal as itself.
    stainless.install(base_client, lambda client: "anthropic", above_retries="_attempt_request")
