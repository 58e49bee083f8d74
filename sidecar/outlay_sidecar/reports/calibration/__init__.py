"""`outlay calibrate`: caps recommended from recorded runs."""
