import os
import shutil
import subprocess
import sys
from pathlib import Path

import outlay_sidecar

FIRST_QUOTE = """
import sys
from outlay_sidecar.schema.billing import Demand
from outlay_sidecar.pricing import Catalog
cost = Catalog({}).quote(Demand("openai", "gpt-4o", 1000, output_limit=0)).worst().cost_nanos
print(cost, "genai_prices" in sys.modules)
"""


def first_quote(cache_home, **env):
    env = os.environ | {"XDG_CACHE_HOME": str(cache_home), "HOME": str(cache_home)} | env
    return subprocess.check_output([sys.executable, "-c", FIRST_QUOTE], env=env, text=True)


def test_prices_are_converted_once_outside_the_sidecar_and_again_if_damaged(tmp_path):
    assert first_quote(tmp_path) == "2500000 False\n"
    [kept] = tmp_path.rglob("prices-*.json")
    whole, written = kept.read_bytes(), kept.stat().st_mtime_ns
    assert first_quote(tmp_path) == "2500000 False\n"
    assert kept.stat().st_mtime_ns == written
    kept.write_bytes(whole[:1000])
    assert first_quote(tmp_path) == "2500000 False\n"
    assert kept.read_bytes() == whole


def test_prices_load_where_nothing_can_be_kept(tmp_path):
    (tmp_path / "file").touch()
    assert first_quote(tmp_path / "file") == "2500000 False\n"


def test_a_version_that_converts_prices_differently_keeps_a_file_of_its_own(tmp_path):
    other = shutil.copytree(Path(outlay_sidecar.__file__).parent, tmp_path / "other/outlay_sidecar")
    converter = other / "pricing/sources/convert.py"
    converter.write_text(converter.read_text().replace("str(_price_above", "str(2 * _price_above"))
    assert first_quote(tmp_path, PYTHONPATH=str(other.parent)) == "5000000 False\n"
    assert first_quote(tmp_path) == "2500000 False\n"
