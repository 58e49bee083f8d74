"""Which scopes the running code is in. Every guarded process loads this, so it is empty."""
