"""The ways in that need no code."""
