import os
import random
import re
import subprocess
from html.parser import HTMLParser

import pytest

from outlay_sidecar.policy import parse_policy
from tests.calibration.agents import Tool, random_steps
from tests.rig.programs import require

MARKUP = ["<script>", '"><img src=x>', "</pre><script>document.title=1</script>", "{{ 7*7 }}"]


class Page(HTMLParser):
    """`texts` holds, for each tag, the text that follows each of its openings."""

    def __init__(self, html):
        super().__init__()
        self.texts, self.attributes, self._text = {}, [], None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self._text = self.texts.setdefault(tag, [])
        self._text.append("")
        self.attributes += attributes

    def handle_endtag(self, tag):
        self._text = None

    def handle_data(self, data):
        if self._text:
            self._text[-1] += data


@pytest.fixture
def report(outlay, tmp_path):
    def write(*flags):
        assert outlay("calibrate", "--html", tmp_path / "report.html", *flags).exit_code == 0
        return tmp_path / "report.html"

    return write


def test_a_service_named_like_markup_stays_text_in_chromium(fleet, report, tmp_path):
    agents = fleet()
    for service in MARKUP:
        agents.run(Tool(), service=service)
    command = [
        *(require("chromium"), "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *(f"--user-data-dir={tmp_path / 'browser'}", "--dump-dom"),
        report("--min-runs=1", "--what-if=max_writes=0").as_uri(),
    ]
    page = Page(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert not page.texts.keys() & {"script", "img"}
    for tag in ("a", "h2", "td"):
        assert set(MARKUP) <= {text.strip() for text in page.texts[tag]}
    budgets = parse_policy(page.texts["pre"][0]).budgets
    assert {budget.name for budget in budgets} == {f"{service}-run" for service in MARKUP}


def test_the_plots_account_for_every_run_and_nothing_is_fetched(fleet, report, outlay):
    agents, chance = fleet(), random.Random(5)
    for _ in range(60):
        agents.run(*random_steps(chance))
    html = report().read_text()
    limits = outlay("calibrate", "--json").json["groups"][0]["limits"]

    figures = re.findall(r"<figure.*?</figure>", html, re.DOTALL)
    assert len(figures) == len(limits)
    for figure in map(Page, figures):
        name = figure.texts["code"][0].replace("max_cost", "max_cost_nanos")
        bars = [re.search(r": (\d+) runs?, (\d+) stopped", bar) for bar in figure.texts["title"]]
        assert sum(int(bar[1]) for bar in bars) == 60
        assert sum(int(bar[2]) for bar in bars) == limits[name]["would_stop"]

    links = [value for name, value in Page(html).attributes if name in ("href", "src")]
    assert links == ["#service-1"] and not re.search(r"url\(|@import|https?:", html)
