"""A request on its way to the provider, and what its failure costs."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from outlay.calls.attempt import Attempt
from outlay.calls.call import Call
from outlay.formats.base import Json
from outlay.hooks.http.sending import Origin

# The provider itself says that it did no work. Other 5xx come from gateways, which cannot know.
UNBILLED_SERVER_ERRORS = frozenset({500, 501, 503, 529})
TIMEOUTS = frozenset({408, 499})


def end_failed(call: Call, attempt: Attempt, outcome: BaseException | int | None) -> None:
    """Give back the hold if the error or status shows that nothing was billed."""
    if isinstance(outcome, BaseException):
        if attempt.never_connected(outcome):
            call.release(outcome, sent=False)
            return
        outcome = attempt.status_in(outcome) or outcome
    if not isinstance(outcome, int):
        call.end(outcome)
    elif outcome in UNBILLED_SERVER_ERRORS or (300 <= outcome < 500 and outcome not in TIMEOUTS):
        call.release(str(outcome), sent=True)
    else:
        call.end(str(outcome))


@dataclass(slots=True)
class Flight:
    """Lets a hook further down tell the first attempt from a retrying transport's repeats."""

    attempt: Attempt
    call: Call
    callers_body: Json | None  # if the request was rewritten
    has_left: bool = False
    was_repeated: bool = False
    outcome: BaseException | int | None = None

    async def leave(self, send: Any, request: Any) -> Any:
        self.has_left = True
        try:
            response = await self.attempt.mode.call(send, request)
        except BaseException as error:
            self.outcome = error
            raise
        self.outcome = response.status_code
        return response

    def repeat(self) -> Origin:
        """End the first attempt's call. A repeat is guarded anew, with the origin returned."""
        if not self.was_repeated:
            self.was_repeated = True
            end_failed(self.call, self.attempt, self.outcome)
        if self.callers_body is None:
            return self.attempt.origin
        return dataclasses.replace(self.attempt.origin, body=self.callers_body, is_rewritten=True)
