import pytest

from outlay.modes import BLOCKING, run_blocking
from tests.rig import guard
from tests.rig.servers import RedisServer


@pytest.fixture
def own_redis(tmp_path):
    """A server that a test may break."""
    server = RedisServer(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def reserve():
    """Holds this many cents of the house model, through the guard in this process."""

    def hold(cents):
        demand = {"provider": "openai", "model": "house", "input_tokens": 0, "output_limit": cents}
        return run_blocking(guard.reserve(BLOCKING, demand))

    return hold
