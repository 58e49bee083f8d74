import pytest

from outlay.calls.call import MEMORY as GUARDS_MEMORY
from tests.formats.exchanges import MEMORY


@pytest.fixture(autouse=True)
def _nothing_billed_yet():
    MEMORY.clear()
    GUARDS_MEMORY.clear()
