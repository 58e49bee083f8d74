"""What becomes of a tool call that one of Outlay's errors ends."""

from outlay.errors import OutlayError

# The call's answer. The error's own text will not do, since it has ids and goes to a provider.
STOPPED = (
    "A budget check stopped this call before it gave a result. It may have done some of its work, "
    "or none."
)
# How often an error that waits for the calls beside it looks whether they have ended.
POLL_S = 0.01


def is_outlays(error: BaseException | None) -> bool:
    """Whether the error is one of Outlay's, or a task group's errors all are."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_outlays, error.exceptions))
    return isinstance(error, OutlayError)


class HeldError:
    """Keeps an error that left a tool until the framework has stored the results of that reply.

    Raised at once, it would cancel the reply's other calls and lose the results of finished ones.
    """

    def __init__(self) -> None:
        self.error: Exception | None = None

    def answer(self, error: Exception) -> str:
        """Hold the error and give the call's answer. An error that is not Outlay's is raised."""
        if not is_outlays(error):
            raise error
        self.error = self.error or error
        return STOPPED

    def release(self) -> None:
        error, self.error = self.error, None
        if error:
            raise error
