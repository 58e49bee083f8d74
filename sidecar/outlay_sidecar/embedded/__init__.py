"""The store and sidecar that Outlay starts for itself when it is given neither."""
