"""LiteLLM's requests are guarded in its HTTP library. It would report a refusal as a 500."""

import sys
from typing import Any

from outlay.errors import OutlayError
from outlay.hooks.patching import patch


def install(exception_mapping: Any) -> None:
    original = getattr(exception_mapping, "exception_type", None)
    for name, module in list(sys.modules.items()) if original else ():
        if name.partition(".")[0] == "litellm" and vars(module).get("exception_type") is original:
            patch(module, "exception_type", _keep_refusal)


def _keep_refusal(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    error = cause = args[1] if len(args) > 1 else kwargs.get("original_exception")
    while cause is not None and not isinstance(cause, OutlayError):
        cause = getattr(cause, "__context__", None)
    # An error that does not quote the refusal only happened while it was being handled.
    if cause is not None and str(cause) in str(error):
        raise cause from cause.__cause__
    return wrapped(*args, **kwargs)
