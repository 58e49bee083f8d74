"""Runs the examples in the manual as they are written.

A test names its example with `@runs(words, page)`, where the words are in no other block of that
page. An example that needs something outside goes in NOT_RUN. Policies need neither: all of them
are loaded. Any other example fails `test_every_example_is_run_or_listed`.
"""

import json
import re
import shutil
import sys
from contextlib import closing

import pytest
import yaml

from outlay_sidecar.policy import Policy, parse_policy
from outlay_sidecar.policy.schema import PolicyFile
from outlay_sidecar.pricing import Catalog
from tests.calibration.agents import MODELS, Call, Fleet, Tool
from tests.docs.pages import BLOCKS, ROOT, block_with, prose_of
from tests.docs.terminal import Terminal, assert_shown, commands, fill_in
from tests.rig.agents import HOUSE_MODEL, Agent, scope
from tests.rig.programs import require
from tests.rig.provider import Answer

NOT_RUN = {
    ("benchmarks.md", "scripts/benchmark"): "takes ten minutes, and installs peers from a registry",
    ("guarantees.md", "tests.faults.fault_run"): "is the long form of a test in tests/faults",
    ("kubernetes.md", "docker build"): "needs Docker and a registry",
    ("kubernetes.md", "port-forward"): "needs a cluster with a kubelet",
    ("kubernetes.md", "helm uninstall"): "needs a cluster",
    ("kubernetes.md", "initContainers:"): "needs a cluster; tests/kubernetes applies it to one",
    ("kubernetes.md", "--patch-file"): "needs a cluster",
    ("kubernetes.md", "debootstrap"): "needs root and a Debian mirror, and runs part of the suite",
    ("peers.md", "scripts/benchmark"): "installs the peers from a registry",
    ("telemetry.md", "docker compose"): "needs Docker",
}
# Blocks in these languages show output or data. tests/telemetry runs the PromQL.
NOT_EXAMPLES = ("text", "json", "promql")

POLICY_KEY = re.compile(rf"(?m)^({'|'.join(PolicyFile.__struct_fields__)}):")
POLICIES = [block for block in BLOCKS if block.language == "yaml" and POLICY_KEY.search(block.text)]
RUN = []

DOLLAR = 10**9
# The `agent.py` of the examples. It knows nothing of Outlay, and stops only when it is refused.
# It uses no SDK, which would be slow to import. The demo and the scopes' example use the real one.
AGENT = """
import os, httpx2
client = httpx2.Client(base_url=os.environ["OPENAI_BASE_URL"], verify=False)
messages = [{"role": "user", "content": "Hi"}]
for _ in range(50):
    client.post("/chat/completions", json={"model": "gpt-4o", "messages": messages})
"""


def runs(words, *pages):
    """Runs a test once for each page, with the block that has these words as `example`."""
    places = [(page, words) for page in pages]
    RUN.extend(places)
    return pytest.mark.parametrize("example", places, ids=pages, indirect=True)


@pytest.fixture
def example(request):
    return block_with(*request.param)


@pytest.fixture
def terminal(tmp_path, provider):
    provider.script = Answer(input_tokens=0, output_tokens=15_000)
    with closing(Terminal(tmp_path)) as terminal:
        terminal.env |= provider.env
        terminal.write("agent.py", AGENT)
        yield terminal


def assert_stopped_at_two_dollars(result, provider):
    assert "BudgetExhausted" in result.stderr
    assert 1.8 < provider.output_tokens * 10 / 10**6 <= 2  # gpt-4o's output is $10 a million


def test_every_example_is_run_or_listed():
    known = {block_with(page, words) for page, words in (*RUN, *NOT_RUN)} | set(POLICIES)
    examples = [block for block in BLOCKS if block.language not in NOT_EXAMPLES]
    assert [str(block) for block in examples if block not in known] == []


# Policies


@pytest.mark.parametrize("block", POLICIES, ids=lambda block: block.page)
def test_a_policy_loads_with_all_of_its_budgets_and_prices(block):
    policy, written = parse_policy(block.text), yaml.safe_load(block.text)
    assert policy != Policy()
    assert [b.name for b in policy.budgets] == [b["name"] for b in written.get("budgets", ())]
    for model in written.get("models", ()):
        assert "max_cost_nanos" not in Catalog(policy.models).unenforceable_for(model)


def test_a_mistake_in_a_policy_is_reported_as_shown(terminal):
    terminal.write("policy.yaml", "budgets:\n- name: a\n  scope: run\n  max_cots: 1\n")
    printed = terminal.enter("outlay check policy.yaml", exit_code=2).stderr
    assert block_with("policy.md", "unknown key").text in printed


# The first steps


@runs("outlay run --max-cost 2", "quickstart.md")
def test_capping_an_agent(example, terminal, provider):
    [run] = commands(example)
    assert_stopped_at_two_dollars(terminal.enter(run, exit_code=1), provider)


@runs("scripts/demo", "quickstart.md")
def test_the_demo(example, terminal):
    for name in ("scripts", "examples"):
        shutil.copytree(ROOT / name, terminal.folder / name)
    (terminal.folder / ".venv").symlink_to(sys.prefix)
    [demo] = commands(example)
    result = terminal.enter(demo)
    assert_shown(block_with("quickstart.md", "agent: draft").text, result.stdout + result.stderr)


@runs("outlay run --max-cost 2", "README.md")
def test_the_readme_caps_an_agent_as_the_quickstart_does(example):
    assert commands(example) == commands(block_with("quickstart.md", "outlay run --max-cost 2"))


@runs("scripts/demo", "README.md")
def test_the_readme_starts_the_demo_as_the_quickstart_does(example):
    assert commands(example) == commands(block_with("quickstart.md", "scripts/demo"))


@runs("--run-id nightly", "quickstart.md")
def test_a_named_run_is_listed_shown_and_topped_up(example, terminal, provider):
    run, list_runs, show, grant = commands(example)
    assert_stopped_at_two_dollars(terminal.enter(run, exit_code=1), provider)
    assert re.search("nightly .*budget_exhausted", terminal.enter(list_runs).stdout)
    assert terminal.enter(show).stdout.count("model_call") == provider.calls
    terminal.enter(grant)
    [cap] = json.loads(terminal.enter("outlay show nightly --json").stdout)["caps"]
    assert cap["limits"] == {"max_cost_nanos": 3 * DOLLAR}


@runs("outlay budgets", "quickstart.md")
def test_running_under_a_policy(example, terminal, provider):
    terminal.write("policy.yaml", block_with("quickstart.md", "# policy.yaml").text)
    check, run, budgets = commands(example)
    assert "each-run" in terminal.enter(check).stdout
    assert_stopped_at_two_dollars(terminal.enter(run, exit_code=1), provider)
    assert re.search(r"daily .*\$20\.00 +\$1\.\d+", terminal.enter(budgets).stdout)


@runs("outlay serve", "quickstart.md")
def test_a_sidecar_and_a_variable_guard_an_agent(example, terminal, provider):
    terminal.write("policy.yaml", block_with("quickstart.md", "# policy.yaml").text)
    serve, export = commands(example)
    terminal.serve(serve)
    result = terminal.enter(f"{export}\npython agent.py", exit_code=1)
    assert_stopped_at_two_dollars(result, provider)


@runs("OutlayInstrumentor", "quickstart.md")
def test_a_line_of_code_guards_an_agent(example, terminal, sidecar, provider):
    terminal.write("example.py", example.text)
    assert "OUTLAY_URL" in terminal.enter("python example.py", exit_code=1).stderr
    # Had the variable been set when Python started, the guard would be on without the example.
    url = sidecar("budgets: [{name: each, scope: run, max_cost: 2}]").url
    prelude = f"import os\nos.environ['OUTLAY_URL'] = {url!r}\n"
    terminal.write("example.py", prelude + example.text + AGENT)
    assert_stopped_at_two_dollars(terminal.enter("python example.py", exit_code=1), provider)


# Scopes and tools


@runs("outlay.subagent(", "scopes.md")
def test_a_subagent_runs_out_and_its_parent_carries_on(example, terminal, provider):
    provider.script = Answer()
    terminal.write("example.py", example.text)
    stated = re.search(r"Under `(outlay run [^`]+)` this prints `([^`]+)`", prose_of("scopes.md"))
    assert terminal.enter(stated[1]).stdout == f"{stated[2]}\n"
    assert provider.calls == 2


@runs("support_agent.py", "tools.md")
def test_the_support_agent(example, terminal):
    (terminal.folder / "examples").symlink_to(ROOT / "examples")
    [run] = commands(example)
    printed = terminal.enter(run).stdout
    assert printed.endswith("The ticket is closed.\n")
    [refusal] = [json.loads(line) for line in printed.splitlines() if '"BudgetExhausted"' in line]
    shown = json.loads(block_with("tools.md", '"allowed_next"').text)
    assert refusal.pop("hint").startswith(shown.pop("hint").removesuffix("..."))
    assert refusal == shown


@runs("outlay.dispatcher(", "tools.md")
def test_a_hand_written_loop(example, terminal, sidecar):
    terminal.use(sidecar(block_with("tools.md", "name: support-run").text))
    terminal.write("example.py", f"{example.text}\nprint(outlay.budget_block())")
    result, notice = terminal.enter("python example.py").stdout.split("\n", 1)
    assert result == "Sent to a@example.com."
    assert notice == block_with("tools.md", "calls remaining").text
    assert terminal.enter("outlay run --max-writes 0 python example.py").stdout.startswith(
        "Not run"
    )


@runs("outlay.mark_duplicate()", "tools.md")
def test_a_duplicate_is_given_back(example, terminal, sidecar):
    ledger = terminal.use(sidecar(block_with("tools.md", "name: support-run").text))
    terminal.write("example.py", example.text)
    terminal.enter("OUTLAY_RUN_ID=r python example.py")
    assert ledger.run("r")["spent"]["writes"] == 1
    assert "refund" in Agent(ledger).events()


@runs("outlay_rehearsal", "tools.md")
def test_a_rehearsal(example, terminal):
    terminal.write("test_example.py", example.text)
    # The other plugins that are installed here are slow to load, and play no part.
    terminal.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    assert "1 passed" in terminal.enter("pytest -p outlay.testing test_example.py").stdout


@runs("outlay approve ID", "tools.md", "commands.md")
def test_approving_and_denying(example, terminal, sidecar):
    ledger = terminal.use(sidecar("approvals: true"))
    agents = [Agent(ledger, scope("run", run_id, max_writes=0)) for run_id in ("r1", "r2")]
    for request_id, agent in zip(("first", "second"), agents, strict=True):
        agent.send("request_budget", id=request_id, effect="write", amount=5, reason="Refunds")
    approvals, approve, deny = commands(example)
    assert terminal.enter(approvals).stdout.count("Refunds") == 2
    terminal.enter(fill_in(approve, ID="first", N="2", TEXT="checked", NAME="ops"))
    assert "Denied" in terminal.enter(fill_in(deny, ID="second", TEXT="no", NAME="ops")).stdout
    assert [agent.send("remaining")["remaining"]["max_writes"] for agent in agents] == [2, 0]


# The reference of commands


@runs("outlay run [FLAGS]", "commands.md")
def test_the_synopsis_of_run(example, terminal):
    [run] = commands(example)
    command = "python -c 'import outlay; print(outlay.remaining())'"
    result = terminal.enter(fill_in(run, FLAGS="--max-model-requests 3", COMMAND=command))
    assert result.stdout == "{'max_model_requests': 3}\n"


@runs("--models", "commands.md")
def test_giving_lines_of_policy_as_flags(example, terminal, provider):
    terminal.write("agent.py", AGENT.replace("gpt-4o", "prod-chat"))
    [run] = commands(example)
    assert_stopped_at_two_dollars(terminal.enter(run, exit_code=1), provider)


@runs("--kill-after", "commands.md")
def test_ending_an_agent_that_carries_on(example, terminal, provider):
    terminal.write("agent.py", f"import atexit, signal\natexit.register(signal.pause)\n{AGENT}")
    [run] = commands(example)
    result = terminal.enter(run.replace("--kill-after 30", "--kill-after 0"), exit_code=79)
    assert_stopped_at_two_dollars(result, provider)


@runs("outlay check", "commands.md")
def test_checking_a_policy_for_models(example, terminal):
    terminal.write("policy.yaml", block_with("policy.md", "name: support-run").text)
    [check] = commands(example)
    printed = terminal.enter(check).stdout
    assert "support-run" in printed and "tenant-monthly" in printed


@runs("outlay runs", "commands.md")
def test_listing_and_showing_runs(example, terminal, sidecar):
    fleet = Fleet(terminal.use(sidecar(MODELS)))
    limits = {"max_model_requests": 1}
    fleet.run(Call(), service="agent", run_id="finished")
    fleet.run(
        Call(), Call(), service="agent", run_id="nightly", status="budget_exhausted", limits=limits
    )
    list_runs, show = commands(example)
    listed = terminal.enter(list_runs).stdout
    assert "nightly" in listed and "finished" not in listed
    assert "refused" in terminal.enter(show).stdout


@runs("outlay grant --budget", "commands.md")
def test_listing_and_topping_up_budgets(example, terminal, sidecar):
    monthly = "{name: tenant-monthly, scope: standing, by: [tenant], window: month, max_cost: 5}"
    ledger = terminal.use(sidecar(f"{HOUSE_MODEL}budgets: [{monthly}]"))
    agent = Agent(ledger, scope("run", "nightly", {"tenant": "acme"}, max_cost_nanos=2 * DOLLAR))
    agent.spend(cents=100)
    budgets, grant_to_run, grant_to_budget = commands(example)
    assert "acme" in terminal.enter(fill_in(budgets, NAME="tenant-monthly")).stdout
    terminal.enter(grant_to_run)
    assert agent.send("remaining")["remaining"]["max_cost_nanos"] == (2 + 1 - 1) * DOLLAR
    terminal.enter(grant_to_budget)
    another = Agent(ledger, scope("run", "another", {"tenant": "acme"}))
    assert another.send("remaining")["remaining"]["max_cost_nanos"] == (5 + 100 - 1) * DOLLAR


# Calibration. The manual's figures come from a larger fleet, so only the words are compared.


@pytest.fixture
def calibrate(terminal, sidecar):
    """Runs a console block's command on recorded runs. Gives the output shown and the real one."""
    fleet = Fleet(terminal.use(sidecar(MODELS)))
    fleet.runs(20, Call(), Tool(), Tool("destructive"), service="support-agent")

    def run(example):
        command, shown = example.text.removeprefix("$ ").split("\n", 1)
        return shown, terminal.enter(command).stdout

    return run


@runs("--what-if", "calibration.md")
def test_calibrating_with_a_what_if(example, calibrate):
    shown, printed = calibrate(example)
    question, columns = shown.removeprefix("...\n").splitlines()[:2]
    assert question in printed
    assert_shown(columns, printed)
    _, columns, *rows = block_with("calibration.md", "RECOMMENDED").text.splitlines()
    limits = [f"{row.split()[0]} …" for row in rows if row.startswith("max_")]
    assert_shown("\n".join([columns, *limits]), printed)


@runs("--print-policy", "calibration.md")
def test_printing_the_recommended_policy(example, calibrate):
    shown, printed = (parse_policy(text).budgets for text in calibrate(example))
    assert [(b.name, b.scope, b.match, set(b.limits)) for b in printed] == [
        (b.name, b.scope, b.match, set(b.limits)) for b in shown
    ]


# The HTTP API and Redis


@runs("/v1/reserve", "http-api.md")
def test_reserving_over_http(example, terminal, sidecar):
    require("curl")
    ledger = sidecar()
    terminal.ports[7878] = ledger.port
    [reserve] = commands(example)
    assert json.loads(terminal.enter(reserve).stdout)["decision"] == "granted"
    assert ledger.run("r1")["held"]["cost_nanos"] == 900 * 2_500 + 1000 * 10_000


@runs("/v1/settle", "http-api.md")
def test_settling_over_http(example, terminal, sidecar):
    require("curl")
    terminal.ports[7878] = sidecar(admin_token=None).port
    [reserve] = commands(block_with("http-api.md", "/v1/reserve"))
    settle, read_run = commands(example)
    terminal.enter(reserve)
    terminal.enter(settle)
    run = json.loads(terminal.enter(read_run).stdout)
    assert (run["spent"]["cost_nanos"], run["held"]["cost_nanos"]) == (
        210 * 2_500 + 340 * 10_000,
        0,
    )


@runs("outlay serve", "redis.md")
def test_serving_from_redis(example, terminal, redis_server, sidecar):
    terminal.ports[6379] = redis_server.port
    [serve] = commands(example)
    terminal.env["OUTLAY_URL"] = terminal.serve(serve)
    terminal.enter("outlay run --run-id shared -- true")
    assert sidecar().run("shared")["status"] == "ok"


# The Helm chart


def render(terminal, command):
    """The objects that a `helm upgrade` would send to the cluster, by kind and name."""
    require("helm")
    (terminal.folder / "helm").symlink_to(ROOT / "helm")
    command = re.sub("^helm upgrade( --install)?", "helm template", command)
    text = terminal.enter(command.replace(" --reuse-values", "")).stdout
    return {f"{o['kind']}/{o['metadata']['name']}": o for o in yaml.safe_load_all(text) if o}


def policy_in(objects):
    return parse_policy(objects["ConfigMap/outlay-policy"]["data"]["policy.yaml"])


@runs("helm upgrade --install", "kubernetes.md")
def test_installing_the_chart(example, terminal):
    terminal.write("values.yaml", "image: {repository: example}")
    install, _kubectl = example.commands
    assert "Deployment/outlay" in render(terminal, install)


@runs("repository:", "kubernetes.md")
def test_giving_the_chart_an_image_and_a_policy(example, terminal):
    terminal.write("values.yaml", example.text)
    values = yaml.safe_load(example.text)
    objects = render(terminal, "helm template outlay helm/outlay -f values.yaml")
    assert policy_in(objects) == parse_policy(json.dumps(values["policy"]))
    [container] = objects["Deployment/outlay"]["spec"]["template"]["spec"]["containers"]
    assert container["image"].startswith(values["image"]["repository"])


@runs("--set-file policy", "kubernetes.md")
def test_giving_the_chart_a_policy_file(example, terminal):
    text = block_with("policy.md", "name: support-run").text
    terminal.write("policy.yaml", text)
    check, upgrade = example.commands
    assert "support-run" in terminal.enter(check).stdout
    assert policy_in(render(terminal, upgrade)) == parse_policy(text)


@runs("externalRedis:", "kubernetes.md")
def test_giving_the_chart_an_external_redis(example, terminal):
    terminal.write("values.yaml", example.text)
    objects = render(terminal, "helm template outlay helm/outlay -f values.yaml")
    assert [name for name in objects if name.startswith("StatefulSet/")] == []
    central = json.dumps(objects["Deployment/outlay"])
    for secret in yaml.safe_load(example.text)["externalRedis"].values():
        assert f'"{secret}"' in central
