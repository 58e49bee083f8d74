"""Guards one HTTP attempt, from finding its format to returning a response that settles itself."""

import json
import logging
from dataclasses import replace
from functools import partial
from typing import Any

from outlay.calls import additions
from outlay.calls.attempt import Attempt, Form, strip_baggage
from outlay.calls.call import Call
from outlay.calls.caller import Caller
from outlay.calls.framing import json_object
from outlay.calls.replies import ReplyReader
from outlay.errors import OutlayError
from outlay.formats import routes
from outlay.formats.base import Format, Json, Request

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
        if wire_format:
            sending = partial(_send_billable, attempt, caller, request, wire_format, is_json)
        else:
            sending = partial(_send_free, attempt, earlier_call)
        return await attempt.while_sending(sending)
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
    request.query, content = attempt.query(), await attempt.content()
    if isinstance(content, Form):
        request.body = sender.body or content.fields
        request.size, request.files = content.size, content.files
        return request, False
    request.body, request.size = sender.body or json_object(content) or {}, len(content)
    return request, bool(request.body)


async def _send_free(attempt: Attempt, earlier_call: Call | None) -> Any:
    response = await attempt.send()
    return await _watch(attempt, earlier_call, response) if earlier_call else response


async def _send_billable(
    attempt: Attempt, caller: Caller, request: Request, wire_format: Format, is_json: bool
) -> Any:
    rewritable = is_json and attempt.can_rewrite()
    count = partial(_count, attempt, request, wire_format) if rewritable else None
    call, is_sent = None, False
    try:
        call = await Call.begin(attempt.mode, caller, request, wire_format, rewritable, count)
        body = call.body_to_send(wire_format, with_additions=rewritable)
        is_sent = True
        if call.was_prepared and not additions.were_accepted_before(request):
            response = await _try_additions(attempt, call, wire_format, body)
        else:
            response = await _send(attempt, call, body)
        return response if attempt.was_repeated else await _watch(attempt, call, response)
    except BaseException as error:
        # This covers an interrupt at any line above. It does nothing to a call that has ended.
        if call and is_sent:
            end_failed(call, attempt, error)
        elif call:
            call.release(error, sent=False)
        raise


async def _send(attempt: Attempt, call: Call, body: Json) -> Any:
    own_body = call.reply.request.body
    try:
        attempt.call, attempt.was_transmitted, call.hold.lease.is_in_use = call, False, True
        if body is own_body and not attempt.sender.is_rewritten:
            return await attempt.send()
        # Should the library repeat these bytes, the repeat starts from the program's own body.
        attempt.sender = replace(attempt.sender, body=own_body, is_rewritten=True)
        return await attempt.send_instead(attempt.sender.encode(body))
    finally:
        attempt.call, call.hold.lease.is_in_use = None, False


async def _try_additions(attempt: Attempt, call: Call, wire_format: Format, body: Json) -> Any:
    """If the host rejects the body, send it without them. The rejection cost nothing."""
    try:
        response = await _send(attempt, call, body)
    except Exception as error:
        if attempt.status_in(error) not in additions.REJECTIONS:
            raise
    else:
        if attempt.was_repeated or attempt.head(response)[0] not in additions.REJECTIONS:
            return _noting_success(attempt, call, response)
        response, content = await attempt.peek(response)
        if not additions.may_be_to_blame(content):
            return response
    response = await _send(attempt, call, call.body_to_send(wire_format, with_additions=False))
    return _noting_success(attempt, call, response)


def _noting_success(attempt: Attempt, call: Call, response: Any) -> Any:
    if attempt.head(response)[0] == 200 and not attempt.was_repeated:
        additions.remember(call.reply.request, accepted=call.was_prepared)
    return response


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
