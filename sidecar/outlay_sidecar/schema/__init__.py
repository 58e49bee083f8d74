"""The messages and views of `/v1`."""
