"""The ranges that the table of hooks declares, so that the tests hold exactly those."""

from outlay.hooks import table

RANGES = {row.distribution: row.versions for row in table.ROWS if row.versions}


def lowest(distribution):
    """A requirement for the lowest release in the range, such as `mcp==1`."""
    return f"{distribution}=={RANGES[distribution].split(',')[0].removeprefix('>=')}"
