"""Budgets for tool calls. Every guarded process loads this file, so it imports nothing."""

HOOKS: dict[str, str] = {
    "mcp.client.session": "outlay.frameworks.mcp:install",
    "openai.lib.responses_tool_runner": "outlay.frameworks.openai_runner_tools:install",
    "agents": "outlay.frameworks.openai_agents_tools:install",
    "langchain_core.tools.base": "outlay.frameworks.langchain_tools:install",
    "langchain_core.language_models.chat_models": "outlay.frameworks.langchain_offers:install",
    "langgraph.pregel.main": "outlay.frameworks.langchain_offers:install_for_graphs",
    "langgraph.prebuilt.tool_node": "outlay.frameworks.langchain_offers:install_for_tool_nodes",
    "pydantic_ai": "outlay.frameworks.pydantic_ai_tools:install",
}
