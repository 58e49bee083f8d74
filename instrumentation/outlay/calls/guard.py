"""Guards one HTTP attempt, from finding its format to returning a response that settles itself."""

import json
import logging
from dataclasses import replace
from functools import partial
from typing import Any

from outlay.calls.attempt import Attempt, Form, strip_baggage
from outlay.calls.call import Call
from outlay.calls.caller import Caller
from outlay.calls.framing import json_object
from outlay.calls.replies import ReplyReader
from outlay.errors import OutlayError
from outlay.formats import routes
from outlay.formats.base import Format, Request

log = logging.getLogger("outlay")

# With these the provider itself says that it did no work. Other 5xx come from gateways, which
# cannot know.
_UNBILLED_SERVER_ERRORS = frozenset({500, 501, 503, 529})
_TIMEOUTS = frozenset({408, 499})


async def guard(attempt: Attempt, caller: Caller) -> Any:
    """Send the request if the budget allows, and return the library's own response."""
    is_sdk = attempt.sender.is_sdk
    request, is_json = await _describe(attempt, caller)
    wire_format = routes.find(request) if is_sdk else routes.find_raw(request)
    earlier_call = None if wire_format else Call.fetched_by(caller, request)
    if not (is_sdk or wire_format or earlier_call):
        return await attempt.send()
    strip_baggage(attempt.headers)
    try:
        with attempt.sending():
            if wire_format:
                return await _send_billable(attempt, caller, request, wire_format, is_json)
            response = await attempt.send()
            return await _watch(attempt, earlier_call, response) if earlier_call else response
    except OutlayError as refusal:
        raise attempt.to_raise(refusal) from refusal.__cause__


def end_failed(call: Call, attempt: Attempt, outcome: BaseException | int | None) -> None:
    """Give back the hold if the error or status shows that nothing was billed, else charge it."""
    if isinstance(outcome, BaseException):
        if attempt.never_connected(outcome):
            call.release(outcome, sent=False)
            return
        outcome = attempt.status_in(outcome) or outcome
    if not isinstance(outcome, int):
        call.end(outcome)
    elif outcome in _UNBILLED_SERVER_ERRORS or (300 <= outcome < 500 and outcome not in _TIMEOUTS):
        call.release(str(outcome), sent=True)
    else:
        call.end(str(outcome))


async def _describe(attempt: Attempt, caller: Caller) -> tuple[Request, bool]:
    """The request, and whether its body is JSON."""
    sender, method, path = attempt.sender, attempt.method, attempt.path
    request = Request(
        sender.provider, method, attempt.host, path, {}, caller.memory, attempt.headers
    )
    if not routes.needs_body(sender.provider, method, path):
        return request, False
    content = await attempt.content()
    if isinstance(content, Form):
        request.body = sender.body or content.fields
        request.size, request.files = content.size, content.files
        return request, False
    request.body, request.size = sender.body or json_object(content) or {}, len(content)
    return request, bool(request.body)


async def _send_billable(
    attempt: Attempt, caller: Caller, request: Request, wire_format: Format, is_json: bool
) -> Any:
    rewritable = is_json and attempt.can_rewrite()
    count = partial(_count, attempt, request, wire_format) if rewritable else None
    call, body = await Call.begin(attempt.mode, caller, request, wire_format, rewritable, count)
    attempt.call = call
    try:
        if body is request.body and not attempt.sender.is_rewritten:
            response = await attempt.send()
        else:
            # Should the library repeat these bytes, the repeat starts from the program's own body.
            attempt.sender = replace(attempt.sender, body=request.body, is_rewritten=True)
            response = await attempt.send_instead(attempt.sender.encode(body))
    except BaseException as error:
        if not attempt.was_repeated:
            end_failed(call, attempt, error)
        raise
    finally:
        attempt.call = None
    return response if attempt.was_repeated else await _watch(attempt, call, response)


async def _watch(attempt: Attempt, call: Call, response: Any) -> Any:
    status, headers = attempt.head(response)
    if 200 <= status < 300:
        reader = ReplyReader(call, attempt.mode, headers, attempt.to_raise)
        return await attempt.watch(response, reader)
    end_failed(call, attempt, status)
    return response


async def _count(attempt: Attempt, request: Request, wire_format: Format) -> int | None:
    """Ask the provider's free token counter. Many compatible hosts have none."""
    if not (counter := wire_format.count_request(request)):
        return None
    path, body = counter
    try:
        response = await attempt.send_instead(attempt.sender.encode(body), attempt.url_for(path))
        content = await attempt.read(response)
        if attempt.head(response)[0] == 200:
            return wire_format.read_count(json.loads(content), request)
    except Exception as error:
        log.debug("The provider's token counter failed with %s.", type(error).__name__)
    return None
