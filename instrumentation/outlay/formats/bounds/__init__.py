"""Bounds on the tokens in a request's input, which the formats of all providers use."""
