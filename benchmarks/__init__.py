"""Measures Outlay beside its peers. `scripts/benchmark` runs it."""
