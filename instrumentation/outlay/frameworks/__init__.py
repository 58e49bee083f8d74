"""Where each framework's agents begin, by the module whose import sets the hook."""

HOOKS: dict[str, str] = {}
