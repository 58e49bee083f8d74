"""Every endpoint of every installed SDK is metered, has no worst case, or is free."""

import re
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import botocore.session
import pytest

from outlay.formats import routes
from outlay.formats.base import Request
from outlay.formats.memory import Memory
from tests.formats.exchanges import user

PROVIDERS = {provider.name: provider for provider in routes.PROVIDERS}
STAINLESS_POST = re.compile(
    r'self\._post\(\s*(?:path_template\(\s*)?f?"([^"?]+)'
    r'|self\._get_api_list\(\s*(?:path_template\(\s*)?f?"([^"?]+)(?:(?!def ).)*?method="post"',
    re.DOTALL,
)
GOOGLE_PATH = re.compile(r"""(?:path|endpoint_url) = \(?\s*f?['"]([^'"?]+)""")
GOOGLE_POST = re.compile(r"""request(?:_streamed)?\(\s*['"]post['"]""")
GOOGLE_GENERATED_POST = re.compile(r'method="POST",\s*path="/\{api_version\}([^"]+)"')


def sources(package, pattern):
    folder = Path(find_spec(package).origin).parent
    return [path.read_text() for path in folder.glob(pattern)]


def stainless_paths(package):
    found = (STAINLESS_POST.findall(source) for source in sources(package, "resources/**/*.py"))
    return {plain or listing for matches in found for plain, listing in matches}


def google_paths():
    paths = set()
    for source in sources("google.genai", "[a-z]*.py"):
        for function in re.split(r"\n\s*(?:async )?def ", source):
            if GOOGLE_POST.search(function):
                paths.update(GOOGLE_PATH.findall(function))
    paths = {"/" + path for path in paths - {"{path}"}}  # that one is the client's own plumbing
    for source in sources("google.genai", "_gaos/*.py"):
        paths.update(GOOGLE_GENERATED_POST.findall(source))
    # A custom method is known by its verb, whatever it is called on.
    return {":" + path.split(":")[1] if ":" in path else path for path in paths}


def aws_paths():
    models = map(botocore.session.get_session().get_service_model, routes.AWS_SERVICES)
    calls = [model.operation_model(name).http for model in models for name in model.operation_names]
    return {call["requestUri"] for call in calls if call["method"] == "POST"}


def is_listed(path, table):
    """Exactly: a new `/agents/runs` must not pass for `/agents/{id}`."""
    template = re.sub(r"\{+[^}]*\}+", "*", path)
    for entry in " ".join([*table.metered.values(), *table.unbounded.values(), table.free]).split():
        is_family = entry.endswith("/**") and template.startswith(entry[:-2])
        if is_family or template == entry.replace("**", "*"):
            return True
    return False


@pytest.mark.parametrize(
    ("provider", "find_paths", "at_least"),
    [
        ("openai", lambda: stainless_paths("openai"), 100),
        ("anthropic", lambda: stainless_paths("anthropic"), 50),
        ("google", google_paths, 25),
        ("aws", aws_paths, 80),
    ],
    ids=["openai", "anthropic", "google", "aws"],
)
def test_every_endpoint_of_the_sdk_is_listed(provider, find_paths, at_least):
    table, paths = PROVIDERS[provider], find_paths()
    assert len(paths) >= at_least, "the SDK's source is no longer laid out as this test expects"
    assert sorted(path for path in paths if not is_listed(path, table)) == []


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_docs_list_every_billable_endpoint(provider):
    page = (Path(__file__).parents[2] / "docs/providers.md").read_text()
    table = PROVIDERS[provider]
    paths = " ".join([*table.metered.values(), *table.unbounded.values()]).split()
    assert [path for path in paths if f"`{path}`" not in page] == []


def post(provider, path, body=None, host="example.test", method="POST"):
    return Request(provider, method, host, path, body or {}, Memory())


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_listed_path_is_routed_as_it_is_listed(provider):
    def requests(paths):
        paths = [path.replace("**", "a:b/c").replace("*", "id") for path in paths.split()]
        return [post(provider, "/proxy" + path) for path in paths]

    table = PROVIDERS[provider]
    for name, paths in table.metered.items():
        assert {type(routes.find(each)).__name__ for each in requests(paths)} == {
            name.split(":")[1]
        }
    for feature, paths in table.unbounded.items():
        assert {routes.find(each).demand(each)["unbounded"] for each in requests(paths)} == {
            feature
        }
    assert [each.path for each in requests(table.free) if routes.find(each)] == []


def test_an_unknown_endpoint_has_no_worst_case_but_reading_is_free():
    request = post("openai", "/v1/teleport")
    assert "/v1/teleport" in routes.find(request).demand(request)["unbounded"]
    assert routes.find(post("openai", "/v1/teleport", method="GET")) is None
    assert not routes.needs_body("openai", "POST", "/v1/files")
    assert routes.needs_body("openai", "POST", "/v1/responses")


VERTEX = "/v1/projects/p/locations/l/publishers"
PROFILE = "arn:aws:bedrock:us-east-1:1:application-inference-profile/x"


@pytest.mark.parametrize(
    ("provider", "path", "model"),
    [
        ("azure", "/openai/deployments/mine/chat/completions", "mine"),
        ("azure", "/openai/v1/chat/completions", "in-body"),
        ("anthropic", f"{VERTEX}/anthropic/models/claude@1:streamRawPredict", "claude@1"),
        ("google", f"{VERTEX}/google/models/gemini-2.5-pro:generateContent", "gemini-2.5-pro"),
        ("aws", f"/model/{PROFILE}/converse-stream", PROFILE),
    ],
)
def test_the_model_may_be_in_the_path(provider, path, model):
    request = post(provider, path, {"model": "in-body"})
    assert routes.find(request).demand(request)["model"] == model


def test_vertex_counts_claudes_tokens_for_free():
    path = f"{VERTEX}/anthropic/models/count-tokens:rawPredict"
    assert routes.find(post("anthropic", path)) is None
    assert routes.recognise("POST", "aiplatform.googleapis.com", path) is None


CALL = {"model": "m", "messages": [user("Hi")]}


@pytest.mark.parametrize(
    ("host", "path", "body", "provider"),
    [
        ("gateway.test", "/v1/chat/completions", CALL, "openai"),
        ("localhost:8080", "/chat/completions", {"messages": []}, "openai"),
        ("mine.openai.azure.com", "/openai/v1/responses", {}, "azure"),
        ("gateway.test", "/v1/messages", CALL, "anthropic"),
        ("gateway.test", "/v1beta/models/g:generateContent", {"contents": []}, "google"),
        ("gateway.test", "/model/amazon.nova/converse", {"messages": []}, "aws"),
        ("api.openai.com", "/v1/batches", {}, "openai"),
        ("api.openai.com", "/v1/files", {}, None),
        ("shop.test", "/v1/batches", CALL, None),
        ("sms.test", "/v1/messages", {"to": "+31", "content": "Hi"}, None),
        ("survey.test", "/forms/1/responses", {"input": "Yes"}, None),
        ("serving.test", "/v1/models/churn:predict", {"instances": [[1, 2]]}, None),
        ("chains.test", "/model/summary/invoke", {"input": "Hi"}, None),
    ],
)
def test_plain_http_is_guarded_only_when_it_is_a_model_call(host, path, body, provider):
    seems = routes.recognise("POST", host, path)
    found = seems and routes.find_raw(post(seems, path, body, host))
    assert (seems if found else None) == provider
    assert routes.recognise("GET", host, path) is None


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("GET", "/v1/responses/resp_1", "resp_1"),
        ("POST", "/v1/responses/resp_1/cancel", "resp_1"),
        ("GET", "/v1beta/interactions/int_1", "int_1"),
        ("POST", "/v1/responses/compact", None),
        ("DELETE", "/v1/responses/resp_1", None),
        ("GET", "/v1/responses/resp_1/input_items", None),
    ],
)
def test_fetching_a_background_response_is_known_by_its_id(method, path, expected):
    assert routes.deferred_id(post("openai", path, method=method)) == expected


OPENAI_SDK = {"user-agent": "OpenAI/Python 2"}
GOOGLE_SDK = {"x-goog-api-client": "google-genai-sdk/2"}


@pytest.mark.parametrize(
    ("url", "headers", "expected"),
    [
        ("api.openai.com/v1/realtime", {}, ("openai", "", "a realtime socket")),
        ("proxy.test/v1/realtime?model=m", {}, ("openai", "m", "a realtime socket")),
        ("proxy.test/v1/responses", OPENAI_SDK, ("openai", "", "a responses socket")),
        ("api.openai.com/v1/live/sessions/1", {}, ("openai", "", "a live socket")),
        ("a.azure.com/openai/realtime?deployment=d", {}, ("azure", "d", "a realtime socket")),
        ("proxy.test/ws/Service.BidiGenerateContent", {}, ("google", "", "a live socket")),
        ("proxy.test/realtime?model=m", GOOGLE_SDK, ("google", "m", "a live socket")),
        ("us-aiplatform.googleapis.com/ws", {}, ("google", "", "a live socket")),
        ("chat.test/realtime", {}, None),
        ("api.openai.com/v1/live", OPENAI_SDK, None),
    ],
)
def test_a_socket_is_guarded_only_when_it_leads_to_a_model(url, headers, expected):
    parts = urlsplit(f"wss://{url}")
    found = routes.find_socket(parts.netloc, parts.path, parts.query, headers)
    if found:
        provider, model, wire_format = found
        found = provider, model, wire_format.demand(post(provider, parts.path))["unbounded"]
    assert found == expected


def test_providers_have_their_opentelemetry_names():
    names = [routes.otel_name(each) for each in ("openai", "azure", "anthropic", "google", "aws")]
    assert names == ["openai", "azure.ai.openai", "anthropic", "gcp.gen_ai", "aws.bedrock"]
