"""Agent frameworks: where their agents begin, and where they run tools."""
