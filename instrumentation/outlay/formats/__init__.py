"""The providers' wire formats: what a request may use, and what its reply says that it used.

`routes` finds the format of a request, and `base` says what a format must do. Each provider has a
folder, with its hosts and endpoints in `__init__.py` and a file for each API. Nothing here does
any I/O, and all that is remembered between calls is in the caller's `Memory`.
"""
