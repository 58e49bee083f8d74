"""The one guard for model calls, whichever SDK makes them and whichever library sends them."""
