"""Recommends caps from recorded runs, for `outlay calibrate`.

`runs` sorts the runs, `study` works out the caps, and `what_if` tries other caps. `draft` writes
the result as a policy, and `html_report` as a page with plots.
"""
