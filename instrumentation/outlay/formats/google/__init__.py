"""The hosts and endpoints of the Gemini API and Vertex AI."""

from collections.abc import Mapping

from outlay.formats.base import Provider


def _socket_kind(host: str, path: str, model: str, headers: Mapping[str, str]) -> str | None:
    from_sdk = "google-genai-sdk" in headers.get("x-goog-api-client", "")
    to_google = host.endswith(("generativelanguage.googleapis.com", "aiplatform.googleapis.com"))
    return "live" if from_sdk or to_google or "BidiGenerate" in path else None


GOOGLE = Provider(
    name="google",
    otel_name="gcp.gen_ai",
    hosts=r"generativelanguage\.googleapis\.com",
    background="/interactions",
    socket_kind=_socket_kind,
    metered={
        "google.content:GenerateContent": ":generateContent :streamGenerateContent",
        "google.predict:EmbedContent": ":embedContent :batchEmbedContents",
        "google.predict:Predict": ":predict",
        "google.interactions:Interactions": "/interactions",
    },
    unbounded={
        "a batch": """
            :batchGenerateContent :asyncBatchEmbedContent /batchPredictionJobs /batches""",
        "video generation": ":predictLongRunning",
        "a context cache, which is billed by the hour": "/cachedContents",
        "fine-tuning": "/tunedModels /tuningJobs :validateReinforcementTuningReward",
        "file search indexing": ":importFile :uploadToFileSearchStore",
        "a hosted agent": "/triggers /triggers/*/executions",
        "a realtime session": "/auth_tokens /interactions/*/auth_tokens",
        "a decision": "/decisions",
        "a custom voice": "/voices",
    },
    free="""
        :countTokens :computeTokens :cancel :fetchPredictOperation /files /upload/*/files
        :register /fileSearchStores /interactions/*/cancel /agents /agents/templates /credentials
        /environments /webhooks :ping :rotateSigningSecret""",
)
