from tests.rig.agents import Agent, at, scope

NOON = at("2031-03-04T12:00:00Z")
DAY_MS = 86_400_000


def time_to_live_ms(sidecar, key):
    [milliseconds] = sidecar.inside(sidecar.service.ledger.client.read_each("pttl", [key]))
    return milliseconds


def test_runs_expire_but_threads_with_a_budget_and_lifetime_budgets_never_do(ledger):
    sidecar = ledger("retention_days: 2\nbudgets: [{name: ever, scope: standing, max_cost: 9}]")
    Agent(sidecar, scope("thread", "t", max_turns=5)).send("open")
    Agent(sidecar, scope("thread", "t")).send("open")
    Agent(sidecar, scope("thread", "free"), scope("run", "r")).spend(1)
    shard = sidecar.service.ledger.client.shards[0]
    [[standing]] = sidecar.inside(
        sidecar.service.ledger.client.read_each("zrange", [shard.standing], 0, -1)
    )
    run = shard.scope("run", "r")
    for key in (run, shard.trail(run), shard.scope("thread", "free")):
        assert DAY_MS < time_to_live_ms(sidecar, key) <= 2 * DAY_MS
    for key in (shard.scope("thread", "t"), standing):
        assert time_to_live_ms(sidecar, key) == -1


def test_a_sidecar_with_a_shorter_retention_unlists_only_runs_that_have_expired(ledger):
    keeper = ledger("retention_days: 365")
    store = keeper.service.ledger.client
    for days, run_id in enumerate(("expired", "kept")):
        keeper.set_clock(NOON + days * DAY_MS)
        agent = Agent(keeper, scope("run", run_id))
        agent.send("open")
        agent.send("close", status="ok")
    keeper.inside(store.read_each("delete", [store.shards[0].scope("run", "expired")]))
    Agent(ledger()).sweep_at(NOON + 40 * DAY_MS)
    assert keeper.inside(store.read_each("zrange", [store.shards[0].runs], 0, -1)) == [[b"kept"]]


def test_the_audit_trail_keeps_its_latest_rows(ledger):
    agent = Agent(ledger("audit_rows: 3"))
    for cents in range(1, 7):
        agent.spend(cents)
    trail = agent.sidecar.run("r")["audit"]
    assert [row["amounts"]["output_tokens"] for row in trail] == [4, 5, 6]
    assert agent.balance() == (21, 0)


def test_a_run_that_nobody_closes_is_finished_once_it_is_idle(ledger):
    sidecar = ledger("run_idle_ms: 60000")
    implied, opened = (
        Agent(sidecar, scope("run", "implied")),
        Agent(sidecar, scope("run", "opened")),
    )
    implied.sweep_at(NOON)
    opened.send("open")
    implied.spend(1)

    def statuses():
        return [sidecar.run(run_id)["status"] for run_id in ("implied", "opened")]

    implied.sweep_at(NOON + 59_999)
    assert statuses() == ["running", "running"]
    implied.sweep_at(NOON + 60_000)
    assert statuses() == ["ok", "running"]
    implied.sweep_at(NOON + DAY_MS)
    assert statuses() == ["ok", "failed"]

    opened.spend(1)
    assert statuses() == ["ok", "running"]
    opened.send("close")
    opened.spend(1)
    implied.sweep_at(NOON + DAY_MS + 60_000)
    assert statuses() == ["ok", "ok"]


def test_runs_are_listed_newest_first_and_can_be_filtered(ledger):
    sidecar = ledger()
    for number in range(5):
        sidecar.set_clock(NOON + number)
        agent = Agent(sidecar, scope("run", f"r/{number}"), **{"service.name": "ab"[number % 2]})
        agent.send("open")
        agent.send("close", status="failed" if number == 2 else "ok")

    def listed(**query):
        return [run["id"] for run in sidecar.admin.get("/v1/runs", params=query).json()["runs"]]

    assert listed(limit=2) == ["r/4", "r/3"]
    assert listed(service="a") == ["r/4", "r/2", "r/0"]
    assert listed(status="failed") == ["r/2"]
    assert sidecar.run("r/2")["spent"]["turns"] == 1


def test_a_lost_counter_is_reported_and_never_goes_negative(ledger, caplog):
    agent = Agent(ledger())
    hold = agent.reserve(40)
    store = agent.sidecar.service.ledger.client
    agent.sidecar.inside(store.read_each("delete", [store.shards[0].scope("run", "r")]))
    agent.settle(hold, 30)
    agent.spend(1)
    assert agent.balance() == (31, 0)
    assert "lost" in agent.events()
    assert "counter was missing" in caplog.text


def test_a_lost_hold_is_reported(ledger, caplog):
    agent = Agent(ledger())
    hold, store = agent.reserve(40), agent.sidecar.service.ledger.client
    agent.sidecar.inside(store.read_each("delete", [store.shards[0].call(hold["id"])]))
    assert agent.settle(hold, 30) == {"state": "unknown"}
    assert "its spend is lost" in caplog.text


def test_a_past_window_is_soon_dropped_and_a_late_settlement_does_not_miss_it(ledger):
    agent = Agent(ledger("budgets: [{name: w, scope: standing, window: minute, max_cost: 1}]"))
    sidecar, store = agent.sidecar, agent.sidecar.service.ledger.client
    sidecar.set_clock(NOON)
    hold = agent.reserve(40)
    [[counter]] = sidecar.inside(store.read_each("zrange", [store.shards[0].standing], 0, -1))
    assert 60_000 < time_to_live_ms(sidecar, counter) <= 120_000

    sidecar.inside(store.read_each("delete", [counter]))
    sidecar.set_clock(NOON + 120_000)
    agent.settle(hold, 30)
    assert (agent.balance(), "lost" in agent.events()) == ((30, 0), False)
    assert sidecar.inside(store.read_each("exists", [counter])) == [0]


def test_the_reason_for_a_grant_lasts_as_long_as_the_grant(ledger):
    sidecar = ledger()
    Agent(sidecar, scope("thread", "t", max_turns=5)).send("open")
    grant = {"id": "g", "run_id": "t", "add": {"max_turns": 1}, "who": "ops", "why": "launch"}
    sidecar.admin.post("/v1/grants", json=grant).raise_for_status()
    shard = sidecar.service.ledger.client.shards[0]
    assert time_to_live_ms(sidecar, shard.trail(shard.scope("thread", "t"))) == -1
