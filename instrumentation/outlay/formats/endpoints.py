"""Every endpoint of every SDK that takes a POST: metered, with no worst case, or free.

A path is matched by its end, since a base URL can put anything before it. `*` is one segment,
and `**` is any number.
"""

import re
from dataclasses import dataclass
from functools import cached_property

AWS_SERVICES = frozenset(
    {"bedrock", "bedrock-runtime", "bedrock-agent-runtime", "bedrock-agentcore"}
)


@dataclass
class Endpoints:
    metered: dict[str, str]  # paths by the format that reads them, as module:class
    unbounded: dict[str, str]  # paths by the name of the feature
    free: str

    def format_of(self, path: str) -> str | None:
        return next((name for name, paths in self._metered if paths.search(path)), None)

    def feature_of(self, path: str) -> str | None:
        return next((name for name, paths in self._unbounded if paths.search(path)), None)

    def is_free(self, path: str) -> bool:
        return bool(self._free.search(path))

    @cached_property
    def _metered(self) -> list[tuple[str, re.Pattern[str]]]:
        return [(name, _compile(paths)) for name, paths in self.metered.items()]

    @cached_property
    def _unbounded(self) -> list[tuple[str, re.Pattern[str]]]:
        return [(name, _compile(paths)) for name, paths in self.unbounded.items()]

    @cached_property
    def _free(self) -> re.Pattern[str]:
        return _compile(self.free)


def _compile(paths: str) -> re.Pattern[str]:
    choices = "|".join(map(re.escape, paths.split()))
    return re.compile("(?:" + choices.replace(r"\*\*", ".+").replace(r"\*", "[^/:]+") + ")/?$")


OPENAI = Endpoints(
    metered={
        "openai.chat:Chat": "/chat/completions",
        "openai.responses:Responses": "/responses",
        "openai.responses:Compaction": "/responses/compact",
        "openai.responses:Decisions": "/decisions",
        "openai.chat:Completions": "/completions",
        "openai.embeddings:Embeddings": "/embeddings",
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

_INVOKE = "/model/**/invoke /model/**/invoke-with-response-stream"
_CLAUDE_ON_VERTEX = """
    /publishers/anthropic/models/*:rawPredict /publishers/anthropic/models/*:streamRawPredict"""
# Checked before all else, since it looks like a request to a model of that name.
VERTEX_TOKEN_COUNTER = "/models/count-tokens:rawPredict"

ANTHROPIC = Endpoints(
    metered={
        "anthropic.messages:Messages": f"/v1/messages {_CLAUDE_ON_VERTEX}",
        "bedrock.invoke:InvokeModel": _INVOKE,
    },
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

GOOGLE = Endpoints(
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
        :register
        /fileSearchStores /interactions/*/cancel /agents /agents/templates /credentials
        /environments /webhooks :ping :rotateSigningSecret""",
)

AWS = Endpoints(
    metered={
        "bedrock.converse:Converse": "/model/**/converse /model/**/converse-stream",
        "bedrock.invoke:InvokeModel": _INVOKE,
    },
    unbounded={
        "a realtime session": "/model/**/invoke-with-bidirectional-stream",
        "a batch": "/async-invoke /model-invocation-job",
        "a guardrail check": "/guardrail/**/version/*/apply /guardrail-checks/invoke",
        "a hosted agent": """
            /agents/*/agentAliases/*/sessions/**/text /agents/* /flows/**/aliases/*
            /flows/**/aliases/*/executions /runtimes/**/invocations /runtimes/**/commands
            /harnesses/invoke""",
        "a hosted tool": """
            /browsers/*/sessions/invoke /code-interpreters/*/tools/invoke /web-search/*/invoke""",
        "a knowledge base query": """
            /knowledgebases/*/retrieve /retrieveAndGenerate /retrieveAndGenerateStream
            /agenticRetrieveStream /generateQuery /rerank""",
        "an evaluation or optimisation job": """
            /optimize-prompt /advanced-prompt-optimization-jobs /evaluation-jobs /ab-tests
            /evaluations/evaluate/* /evaluations/batch-evaluate /datasets/*/generations
            /recommendations""",
        "fine-tuning": "/model-customization-jobs",
        "capacity that is billed by the hour": """
            /provisioned-model-throughput /marketplace-model/endpoints""",
    },
    # Memory, identity and payments are AWS services like any other: they call no model for you.
    free="""
        /model/**/count-tokens /sessions/ /sessions/** /knowledgebases/*/datasources/** /tags/**
        /flows/**/aliases/*/executions/**/stop
        /runtimes/**/stopruntimesession /browsers/*/sessions/list
        /code-interpreters/*/sessions/list /evaluations/batch-evaluate/*/stop /memories/**
        /identities/** /payments/** /registry-records/search /projects /projects/**
        /guardrails /guardrails/** /inference-profiles /prompt-routers /resource-policy
        /automated-reasoning-policies /automated-reasoning-policies/** /trusted-access-programs/**
        /custom-models/create-custom-model /model-customization/custom-model-deployments
        /model-copy-jobs /model-import-jobs /marketplace-model/endpoints/**/registration
        /create-foundation-model-agreement /delete-foundation-model-agreement
        /use-case-for-model-access /listTagsForResource /tagResource /untagResource
        /advanced-prompt-optimization-job/batch-delete /advanced-prompt-optimization-jobs/**/stop
        /evaluation-jobs/batch-delete /evaluation-job/**/stop /model-customization-jobs/**/stop
        /model-invocation-job/**/stop""",
)

BY_PROVIDER = {
    "openai": OPENAI,
    "azure": OPENAI,
    "anthropic": ANTHROPIC,
    "google": GOOGLE,
    "aws": AWS,
}
