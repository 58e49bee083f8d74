"""Budgets for tool calls."""
