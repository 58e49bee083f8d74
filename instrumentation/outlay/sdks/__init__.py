"""Where to hook each SDK, by the module whose import sets the hook."""

HOOKS: dict[str, str] = {}
