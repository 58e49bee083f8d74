"""Starts other people's programs with the guard in them."""
