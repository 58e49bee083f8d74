"""The way to the sidecar."""
