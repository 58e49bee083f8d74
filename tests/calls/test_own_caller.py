import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tests.sdks.ways import ANSWER, COST_NANOS, POLICY


def test_a_caller_of_its_own_is_guarded_with_nothing_patched_and_no_variable(sidecar, provider):
    ledger, provider.script = sidecar(POLICY), ANSWER
    program = Path(__file__).with_name("own_caller.py")
    ports = map(str, (ledger.port, urlsplit(provider.url).port))
    env = {name: value for name, value in os.environ.items() if not name.startswith("OUTLAY_")}

    output = subprocess.check_output([sys.executable, program, *ports], env=env, text=True)

    *replies, leases, parts = output.splitlines()
    assert replies == ["Hello there.", "Hello there.", "max_model_requests"]
    assert leases == "leases: 0"
    assert "calls" in parts.split()
    assert {"hooks", "runtime", "scopes", "client", "tools"}.isdisjoint(parts.split())
    assert provider.calls == 2
    assert ledger.run("mine")["spent"]["cost_nanos"] == 2 * COST_NANOS
