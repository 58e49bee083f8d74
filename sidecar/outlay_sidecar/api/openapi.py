"""The OpenAPI description. `python -m outlay_sidecar.api.openapi` prints `docs/openapi.json`."""

import json
from functools import cache
from typing import Any

import msgspec

from outlay_sidecar.api.endpoints import ENDPOINTS, Endpoint
from outlay_sidecar.schema.messages import Context, Problem, ProblemKind

Schema = dict[str, Any]

STATUS_OF_PROBLEM: dict[ProblemKind, int] = {
    "invalid": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "too_large": 413,
    "unavailable": 503,
}
_REFERENCE = "#/components/schemas/{name}"


def _reference(struct: type) -> Schema:
    return {"$ref": _REFERENCE.format(name=struct.__name__)}


def _json_of(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _answers(endpoint: Endpoint) -> tuple[type, ...]:
    return endpoint.answer if isinstance(endpoint.answer, tuple) else (endpoint.answer,)


def _operation(endpoint: Endpoint, schemas: Schema) -> Schema:
    answers = [_reference(answer) for answer in _answers(endpoint)]
    answer = answers[0] if len(answers) == 1 else {"anyOf": answers}
    problem = {"$ref": "#/components/responses/Problem"}
    operation: Schema = {
        "summary": endpoint.summary,
        "security": [{"agentToken" if endpoint.role == "agent" else "adminToken": []}],
        "parameters": [],
        "responses": {"200": {"description": "Carried out.", **_json_of(answer)}}
        | {str(status): problem for status in STATUS_OF_PROBLEM.values()},
    }
    if "{id}" in endpoint.path:
        path_id = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
        operation["parameters"].append(path_id)
    if endpoint.takes and endpoint.method == "GET":
        for name, schema in schemas.pop(endpoint.takes.__name__)["properties"].items():
            not_null = next((s for s in schema.get("anyOf", ()) if s != {"type": "null"}), schema)
            operation["parameters"].append({"name": name, "in": "query", "schema": not_null})
    elif endpoint.takes:
        operation["requestBody"] = {"required": True, **_json_of(_reference(endpoint.takes))}
    return operation


@cache
def openapi() -> Schema:
    types: list[Any] = [Context, Problem]
    for endpoint in ENDPOINTS:
        types += filter(None, [endpoint.takes, *_answers(endpoint)])
    _, schemas = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    for schema in schemas.values():
        properties = schema.get("properties", {})
        if "context" in properties:
            properties["context"] = _reference(Context)
        if "op" in properties:
            # Over HTTP, the path names the message.
            schema["required"].remove("op")
    paths = {each.path: {each.method.lower(): _operation(each, schemas)} for each in ENDPOINTS}
    bearer = {"type": "http", "scheme": "bearer"}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Outlay sidecar", "version": "1"},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": {
                "Problem": {"description": "Not carried out.", **_json_of(_reference(Problem))}
            },
            "securitySchemes": {"agentToken": bearer, "adminToken": bearer},
        },
    }


if __name__ == "__main__":
    print(json.dumps(openapi(), indent=1))
