import pytest

from outlay.runtime import runtime
from tests.formats.exchanges import MEMORY


@pytest.fixture(autouse=True)
def _nothing_billed_yet():
    MEMORY.clear()
    runtime.memory.clear()
