import pytest

from outlay.formats.openai_responses_usage import ITEM_TOKENS
from outlay.formats.prompts import BILLED


@pytest.fixture(autouse=True)
def _nothing_billed_yet():
    BILLED.clear()
    ITEM_TOKENS.clear()
