"""The hosts and endpoints of OpenAI and Azure OpenAI. Many other hosts copy these endpoints."""

import re
from collections.abc import Mapping
from dataclasses import replace

from outlay.formats.base import Provider

_SOCKET_PATH = re.compile(r"/(realtime|responses|live(?=/sessions))(/translations|/sessions.*)?$")


def _socket_kind(host: str, path: str, model: str, headers: Mapping[str, str]) -> str | None:
    # Other services have a `/realtime` too, so the path alone is not enough.
    from_sdk = "/Python " in headers.get("user-agent", "") or "x-stainless-lang" in headers
    seems_openai = from_sdk or model or host.endswith(("api.openai.com", ".azure.com"))
    return found[1] if seems_openai and (found := _SOCKET_PATH.search(path)) else None


def _azure_socket_kind(host: str, path: str, model: str, headers: Mapping[str, str]) -> str | None:
    return _socket_kind(host, path, model, headers) if "/openai/" in path else None


OPENAI = Provider(
    name="openai",
    otel_name="openai",
    hosts=r"([\w-]+\.)?api\.openai\.com",
    background="/responses",
    socket_kind=_socket_kind,
    socket_format="openai.realtime:Socket",
    metered={
        "openai.chat:Chat": "/chat/completions",
        "openai.responses:Responses": "/responses",
        "openai.responses:Compaction": "/responses/compact",
        "openai.responses:Decisions": "/decisions",
        "openai.chat:Completions": "/completions",
        "openai.chat:Embeddings": "/embeddings",
        "openai.media:Images": "/images/generations /images/edits /images/variations",
        "openai.media:Speech": "/audio/speech",
        "openai.media:Transcription": "/audio/transcriptions /audio/translations",
    },
    unbounded={
        "a batch": "/batches",
        "video generation": """
            /videos /videos/*/remix /videos/characters /videos/edits /videos/extensions""",
        "fine-tuning": """
            /fine_tuning/jobs /fine_tuning/jobs/*/resume /fine_tuning/alpha/graders/run""",
        "an eval run": "/evals/*/runs",
        "an assistant's run": "/threads/runs /threads/*/runs /threads/*/runs/*/submit_tool_outputs",
        "a hosted agent": """
            /agents/sessions /agents/sessions/*/events /agents/environments /agents/automations
            /agents/automations/*/invocations /agents/automations/*/resume /chatkit/sessions""",
        "a container": "/containers",
        "vector storage": "/vector_stores /vector_stores/*/files /vector_stores/*/file_batches",
        "a realtime session": """
            /realtime/calls /realtime/calls/*/accept /realtime/client_secrets /realtime/sessions
            /realtime/transcription_sessions /realtime/translations/client_secrets
            /live/sessions /live/sessions/*/accept /live/sessions/*/fork""",
    },
    free="""
        /responses/input_tokens /responses/*/cancel /chat/completions/* /moderations
        /content_provenance_checks /conversations /conversations/* /conversations/*/items
        /files /uploads /uploads/*/cancel /uploads/*/complete /uploads/*/parts /batches/*/cancel
        /audio/voices /audio/voice_consents /audio/voice_consents/*
        /assistants /assistants/* /threads /threads/* /threads/*/messages /threads/*/messages/*
        /threads/*/runs/* /threads/*/runs/*/cancel /chatkit/sessions/*/cancel
        /agents /agents/* /agents/sessions/* /agents/automations/* /agents/automations/*/pause
        /agents/environments/*/files /agents/environments/templates
        /agents/environments/templates/* /agents/history_stores /agents/history_stores/*
        /agents/memory_stores /agents/memory_stores/** /containers/*/files
        /evals /evals/* /evals/*/runs/*/cancel /fine_tuning/alpha/graders/validate
        /fine_tuning/jobs/*/cancel /fine_tuning/jobs/*/pause /fine_tuning/checkpoints/**
        /realtime/calls/*/hangup /realtime/calls/*/refer /realtime/calls/*/reject
        /live/sessions/*/hangup /live/sessions/*/refer /live/sessions/*/reject
        /vector_stores/* /vector_stores/*/search /vector_stores/*/files/*
        /vector_stores/*/file_batches/*/cancel /skills /skills/** /vaults /vaults/**
        /webhook_endpoints /webhook_endpoints/** /organization /organization/**
        /projects/*/roles /projects/*/roles/* /projects/*/groups/*/roles /projects/*/users/*/roles
        /oauth/token""",
)

AZURE = replace(
    OPENAI,
    name="azure",
    otel_name="azure.ai.openai",
    hosts=r"[\w-]+\.openai\.azure\.com",
    path_marker="/openai/deployments/",
    socket_kind=_azure_socket_kind,
)
