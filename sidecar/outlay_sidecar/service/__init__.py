"""What changes the ledger. For each message it applies the policy, prices the call, and decides.

`dispatch.py` lists the handler of each message, and `core.py` has what the handlers share.
"""
