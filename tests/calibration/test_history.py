import time

import pytest

from outlay_sidecar.reports import history
from tests.rig.topologies import Cluster


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(history, "RUNS_AT_ONCE", 3)
    monkeypatch.setattr(history, "PAGE", 6)


def pages(sidecar):
    query = {}
    while True:
        page = sidecar.admin.get("/v1/history", params=query).raise_for_status().json()
        yield page
        if not page["cursor"]:
            return
        query = {"cursor": page["cursor"]}


def services(pages):
    return sorted(run[0] for page in pages for run in page["runs"])


@pytest.mark.parametrize("policy", ["", "shard_by: service.name"])
def test_every_run_is_read_once_though_many_share_a_millisecond(fleet, policy):
    agents, now_ms = fleet(policy), int(time.time() * 1000)
    names = [f"s{number:02}" for number in range(40)]
    for number, name in enumerate(names):
        agents.sidecar.set_clock(now_ms + number // 14)
        agents.run(service=name)
    read = list(pages(agents.sidecar))
    assert len(read) > 3 and services(read) == names
    assert sum(page["read"] for page in read) == read[0]["total"] == 40


def test_a_cluster_is_read_across_its_nodes(fleet, tmp_path):
    cluster = Cluster(tmp_path)
    try:
        agents = fleet("shard_by: service.name", redis_url=cluster.url)
        for name in (names := list("abcdefghijkl")):
            agents.run(service=name)
        assert services(pages(agents.sidecar)) == names
        agents.sidecar.stop()
    finally:
        cluster.stop()


def test_a_run_resumed_during_the_reading_is_not_read_twice(fleet):
    agents, now_ms = fleet(), int(time.time() * 1000)
    names = [f"s{number:02}" for number in range(20)]
    for number, name in enumerate(names):
        agents.sidecar.set_clock(now_ms + number)
        agents.run(service=name, run_id=name)
    agents.sidecar.set_clock(now_ms + 100)
    reader = pages(agents.sidecar)
    first = next(reader)
    for name in services([first]):
        agents.run(service=name, run_id=name)
    assert services([first, *reader]) == names


def test_a_run_whose_record_has_expired_is_passed_over(fleet, redis_server):
    agents = fleet()
    agents.run(service="kept")
    agents.run(service="gone", run_id="gone")
    assert redis_server.client.delete("outlay:{0}:run:gone")
    assert services(pages(agents.sidecar)) == ["kept"]


@pytest.mark.parametrize("cursor", ["1:0:0", "nonsense"])
def test_a_made_up_cursor_is_refused(fleet, cursor):
    assert fleet().sidecar.admin.get("/v1/history", params={"cursor": cursor}).json()["error"] == (
        "invalid"
    )
