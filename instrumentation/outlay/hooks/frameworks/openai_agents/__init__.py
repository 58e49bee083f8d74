"""openai-agents: scopes for its runs, charges for its tools, and the results that it stores."""
