"""Where each framework's agents begin, by the module whose import sets the hook."""

HOOKS: dict[str, str] = {
    "agents.run": "outlay.frameworks.openai_agents:install",
    "langgraph.pregel.main": "outlay.frameworks.langgraph:install",
    "langchain_core.tools.base": "outlay.frameworks.langgraph:install_for_tools",
    "pydantic_ai.agent": "outlay.frameworks.pydantic_ai:install",
}
