"""Where agents begin and tools are dispatched, by the module whose import sets the hook."""

HOOKS: dict[str, str] = {
    module: f"outlay.hooks.frameworks.{hook}"
    for module, hook in {
        "agents.run": "openai_agents:install",
        "agents": "openai_agents_tools:install",
        "langchain_core.tools.base": "langchain_tools:install",
        "langchain_core.language_models.chat_models": "langchain_offers:install",
        "langgraph.pregel.main": "langgraph:install",
        "langgraph.prebuilt.tool_node": "langgraph_tools:install",
        "pydantic_ai.agent": "pydantic_ai:install",
        "pydantic_ai.tool_manager": "pydantic_ai_tools:install",
        "mcp.client.session": "mcp:install",
    }.items()
}
