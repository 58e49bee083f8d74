"""What the sidecar does with each message: policy, then price, then the ledger."""
