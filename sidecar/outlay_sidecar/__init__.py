"""The Outlay sidecar: policy, pricing, the ledger, their API and the command line."""
