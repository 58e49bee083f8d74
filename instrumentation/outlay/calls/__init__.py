"""Guards one model call, whichever SDK makes it and whichever library sends it.

Nothing here keeps state between calls or reads the environment. All that comes from the `Caller`.
"""
