"""Budgets for tool calls. Every guarded process loads this file, so it imports nothing."""

HOOKS: dict[str, str] = {}
