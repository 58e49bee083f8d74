"""The store and the sidecar that a command starts for itself when it is given none to use."""
