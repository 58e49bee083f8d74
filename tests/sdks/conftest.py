import pytest

from tests.sdks.ways import ANSWER


@pytest.fixture
def provider(provider):
    provider.script = ANSWER
    return provider


@pytest.fixture
def gpt(provider):
    import openai

    with openai.OpenAI(base_url=provider.url + "/v1", api_key="key", max_retries=0) as client:
        yield client


@pytest.fixture
def claude(provider):
    import anthropic

    with anthropic.Anthropic(base_url=provider.url, api_key="key", max_retries=0) as client:
        yield client
