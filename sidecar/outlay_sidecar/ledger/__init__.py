"""The ledger: accounts in Redis. No other part names a key or sends a Redis command.

`operations.py` has a method for each operation of the Lua in `lua/`, and `reads.py` one for each
read. `plans.py` lists the accounts that a request touches, and `records.py` is the stored format.
"""
