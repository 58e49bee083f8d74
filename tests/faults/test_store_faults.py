import signal

import pytest
import redis

from outlay import ConfigError
from outlay_sidecar.ledger import batches
from tests.rig.agents import CENT, HOUSE_MODEL, Agent, scope
from tests.rig.programs import eventually
from tests.rig.relay import Relay
from tests.rig.topologies import Cluster, SentinelGroup

ONE_DOLLAR = scope("run", "r", max_cost_nanos=100 * CENT)


def decided(agent, cents, call_id):
    """Ask until the store answers, as the guard does."""
    return eventually(lambda: "decision" in (reply := agent.reserve(cents, call_id)) and reply)


def test_a_server_that_may_evict_is_refused_at_start_and_later(sidecar, own_redis):
    running = sidecar(HOUSE_MODEL, own_redis.url)
    own_redis.client.config_set("maxmemory-policy", "volatile-lru")
    with pytest.raises(ConfigError, match=r"volatile-lru.*noeviction"):
        sidecar(HOUSE_MODEL, own_redis.url)
    with pytest.raises(ConfigError):
        running.inside(running.service.ledger.client.check())
    assert "volatile-lru" in Agent(running).reserve(1)["message"]
    assert running.agent.get("/readyz").status_code == 503


@pytest.mark.parametrize(
    ("stored", "complaint"),
    [('{"version": 2}', "format 2"), ('{"version": 1, "shard_by": "tenant"}', "shard_by: tenant")],
)
def test_a_ledger_laid_out_otherwise_is_refused(sidecar, redis_server, stored, complaint):
    redis_server.client.set("outlay:format", stored)
    with pytest.raises(ConfigError, match=complaint):
        sidecar()


def test_an_emptied_ledger_is_reported(sidecar, redis_server, caplog):
    running = sidecar()
    redis_server.flush()
    running.inside(running.service.ledger.client.check())
    assert "has been emptied" in caplog.text


@pytest.mark.parametrize(
    "url", ["http://x", "redis+sentinel://:hunter2@a:1", "redis://:hunter2@a:b", "redis://a?no=1"]
)
def test_a_bad_url_is_refused_without_showing_its_password(sidecar, url):
    with pytest.raises(ConfigError, match="Redis URL is not valid") as raised:
        sidecar(redis_url=url)
    assert "hunter2" not in str(raised.value)


def test_counts_and_holds_survive_a_killed_server(sidecar, own_redis):
    agent = Agent(sidecar(HOUSE_MODEL, own_redis.url), ONE_DOLLAR)
    agent.spend(30)
    hold = agent.reserve(50)
    own_redis.stop()
    assert agent.reserve(1)["error"] == "unavailable"
    own_redis.start()
    assert agent.balance() == (30, 50)
    agent.settle(hold, 5)
    assert agent.balance() == (35, 0)


def test_a_script_call_whose_reply_is_lost_applies_once(sidecar, redis_server):
    with Relay(redis_server.port) as relay:
        agent = Agent(sidecar(HOUSE_MODEL, f"redis://127.0.0.1:{relay.port}"), ONE_DOLLAR)
        agent.spend(1)
        relay.lose_reply_to = b"reserve"
        hold = decided(agent, 60, "call")
        relay.lose_reply_to = b"settle"
        assert agent.settle(hold, 50)["state"] == "settled"
        assert (relay.lost, agent.balance()) == (2, (51, 0))


def test_a_silent_server_gets_a_bounded_wait_and_one_log_line_each_way(
    sidecar, own_redis, caplog, monkeypatch
):
    monkeypatch.setattr(batches, "TIMEOUT_S", 0.5)
    agent = Agent(sidecar(HOUSE_MODEL, own_redis.url), ONE_DOLLAR)
    agent.spend(1)
    own_redis.process.send_signal(signal.SIGSTOP)
    assert [agent.reserve(10, "call")["error"] for _ in range(3)] == ["unavailable"] * 3
    own_redis.process.send_signal(signal.SIGCONT)
    assert decided(agent, 10, "call")["decision"] == "granted"
    assert agent.balance() == (1, 10)
    lines = [record.message for record in caplog.records if record.name == "outlay.store"]
    assert [line[:20] for line in lines] == ["The store is unavail", "The store is back."]


def test_a_full_server_refuses_and_loses_nothing(sidecar, own_redis):
    agent = Agent(sidecar(HOUSE_MODEL, own_redis.url), ONE_DOLLAR)
    hold = agent.reserve(40)
    own_redis.client.config_set("maxmemory", 1)
    assert "maxmemory" in agent.reserve(1)["message"]
    assert agent.settle(hold, 30)["error"] == "unavailable"
    assert agent.balance() == (0, 40)
    own_redis.client.config_set("maxmemory", 0)
    agent.settle(hold, 30)
    assert agent.balance() == (30, 0)


def test_overload_is_refused_at_once(sidecar, monkeypatch):
    agent = Agent(sidecar(HOUSE_MODEL), ONE_DOLLAR)
    monkeypatch.setattr(batches, "MAX_WAITING", 0)
    assert "overloaded" in agent.reserve(1)["message"]


@pytest.fixture
def group(tmp_path):
    started = SentinelGroup(tmp_path)
    yield started
    started.stop()


def test_a_failover_with_sockets_left_open_loses_no_hold_and_charges_nothing_twice(sidecar, group):
    agent = Agent(sidecar(HOUSE_MODEL, group.url), ONE_DOLLAR)
    holds = [decided(agent, 1, "first")]
    former = group.primary
    group.sentinel.sentinel_failover("ledger")
    # The former primary goes on taking writes for a while, and each of those would be lost.
    while group.primary is former or len(holds) < 20:
        holds.append(decided(agent, 0 if len(holds) >= 20 else 1, f"call-{len(holds)}"))
    group.primary.client.function_flush()
    for hold in holds:
        assert eventually(lambda hold=hold: agent.settle(hold, 0).get("state") == "settled")
    run = agent.sidecar.run("r")
    assert (run["spent"]["model_requests"], run["held"]["cost_nanos"]) == (len(holds), 0)


def test_nothing_is_granted_that_a_live_replica_has_not_taken(sidecar, group):
    agent = Agent(sidecar(HOUSE_MODEL, group.url), ONE_DOLLAR)
    decided(agent, 10, "first")
    replica = group.replica
    replica.client.client_pause(60_000, all=False)
    assert "replicas took the write" in agent.reserve(10, "second")["message"]
    replica.client.client_unpause()
    decided(agent, 10, "second")

    group.primary.stop()
    decided(agent, 10, "third")
    assert agent.balance() == (0, 30)


def test_a_cluster_carries_on_when_a_primary_dies(sidecar, tmp_path):
    cluster = Cluster(tmp_path, replicas=1)
    try:
        agent = Agent(sidecar(HOUSE_MODEL, cluster.url), ONE_DOLLAR)
        decided(agent, 10, "first")
        with redis.RedisCluster(host="127.0.0.1", port=cluster.servers[0].port) as client:
            port = client.get_node_from_key("{0}").port
        next(server for server in cluster.servers if server.port == port).stop()
        decided(agent, 10, "second")
        assert agent.balance() == (0, 20)
    finally:
        cluster.stop()
