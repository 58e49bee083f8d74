"""The ledger: accounts in Redis, changed only by the Lua in `lua/`."""
