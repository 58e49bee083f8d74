"""One suite for every way of running Redis."""

import pytest

from tests.rig.agents import HOUSE_MODEL
from tests.rig.servers import RedisServer
from tests.rig.topologies import Cluster, SentinelGroup


@pytest.fixture(
    scope="session", params=[RedisServer, SentinelGroup, Cluster], ids=lambda p: p.__name__
)
def deployment(request, tmp_path_factory):
    started = request.param(tmp_path_factory.mktemp("store"))
    yield started
    started.stop()


@pytest.fixture
def redis_url(deployment):
    deployment.flush()
    return deployment.url


@pytest.fixture
def ledger(sidecar):
    """Starts a sidecar that knows the house model: `ledger(policy_yaml)`."""

    def start(policy=""):
        started = sidecar(policy + HOUSE_MODEL)
        started.resends = True  # on a busy machine, a replica may be slow to answer
        return started

    return start
