"""The hosts and endpoints of Anthropic, and of Claude on Vertex AI."""

from outlay.formats.base import Provider

ANTHROPIC = Provider(
    name="anthropic",
    otel_name="anthropic",
    hosts=r"api\.anthropic\.com",
    metered={
        "anthropic.messages:Messages": """
            /v1/messages /publishers/anthropic/models/*:rawPredict
            /publishers/anthropic/models/*:streamRawPredict""",
    },
    # Vertex AI's token counter looks like a request to a model of this name.
    never_billed=("/models/count-tokens:rawPredict",),
    unbounded={
        "a batch": "/v1/messages/batches",
        "a hosted agent": """
            /v1/sessions /v1/sessions/*/events /v1/deployments /v1/deployments/*/run
            /v1/deployments/*/unpause /v1/dreams""",
        "a legacy text completion, which reports no usage": "/v1/complete",
    },
    free="""
        /v1/messages/count_tokens /model/**/count-tokens /v1/messages/batches/*/cancel /v1/files
        /v1/agents /v1/agents/* /v1/agents/*/archive /v1/deployments/* /v1/deployments/*/archive
        /v1/deployments/*/pause /v1/dreams/*/archive /v1/dreams/*/cancel /v1/sessions/*
        /v1/sessions/*/archive /v1/sessions/*/resources /v1/sessions/*/resources/*
        /v1/sessions/*/threads/*/archive /v1/environments /v1/environments/**
        /v1/memory_stores /v1/memory_stores/** /v1/skills /v1/skills/** /v1/tunnels /v1/tunnels/**
        /v1/user_profiles /v1/user_profiles/** /v1/vaults /v1/vaults/** /v1/compliance/**
        /v1/organizations/** /v1/oauth/token""",
)
