"""Where work leaves a scope, by the module whose import sets the hook."""

HOOKS: dict[str, str] = {}
