import pytest

from outlay.formats.anthropic_threads import THREADS
from outlay.formats.openai_responses_usage import ITEM_TOKENS
from outlay.formats.prompts import BILLED, SERVERS_PROMPTS


@pytest.fixture(autouse=True)
def _nothing_billed_yet():
    BILLED.clear()
    SERVERS_PROMPTS.clear()
    THREADS.clear()
    ITEM_TOKENS.clear()
