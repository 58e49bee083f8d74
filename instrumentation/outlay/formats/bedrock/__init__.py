"""The hosts and endpoints of Amazon Bedrock."""

from outlay.formats.base import Provider

# The botocore services whose endpoints are listed here.
AWS_SERVICES = frozenset(
    {"bedrock", "bedrock-runtime", "bedrock-agent-runtime", "bedrock-agentcore"}
)
INVOKE_MODEL = {
    "bedrock.invoke:InvokeModel": "/model/**/invoke /model/**/invoke-with-response-stream"
}

BEDROCK = Provider(
    name="aws",
    otel_name="aws.bedrock",
    hosts=r"bedrock(-agent)?-runtime(-fips)?\.[\w-]+\.amazonaws\.com",
    metered={
        "bedrock.converse:Converse": "/model/**/converse /model/**/converse-stream",
        **INVOKE_MODEL,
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
