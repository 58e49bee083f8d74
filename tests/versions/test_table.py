"""The manual's table of versions says what the table of hooks declares."""

import re

from outlay.hooks import table
from tests.docs.pages import ROOT


def test_the_manual_lists_each_range_and_what_needs_it():
    page = (ROOT / "docs" / "versions.md").read_text(encoding="utf-8")
    listed = re.findall(r"(?m)^\| `([\w-]+)` \| `([^`]+)` \| (.+) \|$", page)

    assert listed == [
        (row.distribution, row.versions, ", ".join(row.features).replace("_", " ").capitalize())
        for row in table.ROWS
        if row.versions
    ]
