"""One HTTP attempt, from finding its format to handing back a response that settles itself."""

import json
import logging
from functools import partial
from typing import Any

from outlay.calls import background, baggage, tunnel
from outlay.calls.attempt import Attempt, Form
from outlay.calls.call import MEMORY, Call
from outlay.calls.flight import Flight, end_failed
from outlay.calls.framing import json_object
from outlay.calls.tap import Tap
from outlay.errors import OutlayError
from outlay.formats import routes
from outlay.formats.base import Format, Request
from outlay.hooks.http.sending import Sending

log = logging.getLogger("outlay")


async def guard(attempt: Attempt) -> Any:
    """Send the request if the budget allows, and return the library's own response."""
    from_sdk = attempt.origin.from_sdk
    request, is_json = await _describe(attempt)
    wire_format = routes.find(request) if from_sdk else routes.find_raw(request)
    earlier_call = None if wire_format else background.resume(request)
    if not (from_sdk or wire_format or earlier_call):
        return await attempt.send()
    baggage.strip(attempt.headers)
    try:
        with Sending(attempt.origin) as sending:
            if wire_format:
                return await _send_billable(attempt, request, wire_format, is_json, sending)
            response = await attempt.send()
            return await _observe(attempt, earlier_call, response) if earlier_call else response
    except OutlayError as refusal:
        if not from_sdk:
            raise
        raise tunnel.enter(refusal) from refusal.__cause__


async def _describe(attempt: Attempt) -> tuple[Request, bool]:
    """The request, and whether its body is JSON."""
    origin = attempt.origin
    request = Request(
        origin.provider, attempt.method, attempt.host, attempt.path, {}, MEMORY, attempt.headers
    )
    if not routes.needs_body(request.provider, request.method, request.path):
        return request, False
    content = await attempt.content()
    if isinstance(content, Form):
        request.body = origin.body or content.fields
        request.size, request.files = content.size, content.files
        return request, False
    request.body, request.size = origin.body or json_object(content) or {}, len(content)
    return request, bool(request.body)


async def _send_billable(
    attempt: Attempt, request: Request, wire_format: Format, is_json: bool, sending: Sending
) -> Any:
    rewritable = is_json and attempt.can_rewrite()
    count = partial(_count, attempt, request, wire_format) if rewritable else None
    call, body = await Call.begin(attempt.mode, request, wire_format, rewritable, count)
    as_it_is = body is request.body and not attempt.origin.is_rewritten
    sending.flight = flight = Flight(attempt, call, None if as_it_is else request.body)
    try:
        if as_it_is:
            response = await attempt.send()
        else:
            response = await attempt.send_instead(attempt.origin.encode(body))
    except BaseException as error:
        if not flight.was_repeated:
            end_failed(call, attempt, error)
        raise
    return response if flight.was_repeated else await _observe(attempt, call, response)


async def _observe(attempt: Attempt, call: Call, response: Any) -> Any:
    status, headers = attempt.head(response)
    if 200 <= status < 300:
        tap = Tap(call, attempt.mode, headers, attempt.origin.from_sdk)
        return await attempt.watch(response, tap)
    end_failed(call, attempt, status)
    return response


async def _count(attempt: Attempt, request: Request, wire_format: Format) -> int | None:
    """Ask the provider's free token counter. Many compatible hosts have none."""
    if not (counter := wire_format.count_request(request)):
        return None
    path, body = counter
    try:
        response = await attempt.send_instead(attempt.origin.encode(body), attempt.url_for(path))
        content = await attempt.read(response)
        if attempt.head(response)[0] == 200:
            return wire_format.read_count(json.loads(content), request)
    except Exception as error:
        log.debug("The provider's token counter failed with %s.", type(error).__name__)
    return None
