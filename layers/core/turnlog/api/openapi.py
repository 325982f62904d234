"""Builds the OpenAPI document. FastAPI describes the requests, and msgspec the responses."""

from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec
from fastapi.openapi.utils import get_openapi

from turnlog.api import access
from turnlog.api.error_responses import PROBLEM_JSON, Problem
from turnlog.api.routing import Route, list_route_groups, load_routes


def _get_response_types(route: Route) -> tuple[Any, ...]:
    """Return the response types of `route`; there are several if a parameter selects the format."""
    response_types = route.response_type or ()
    return response_types if isinstance(response_types, tuple) else (response_types,)


@cache
def build_openapi_document() -> dict[str, Any]:
    routes = [route for route in load_routes(list_route_groups()) if route.include_in_schema]
    spec = get_openapi(title="turnlog", version=version("turnlog"), routes=routes)
    route_types = [
        (route, response_type) for route in routes for response_type in _get_response_types(route)
    ]
    (problem, *schemas), components = msgspec.json.schema_components(
        [Problem, *(response_type for _, response_type in route_types)],
        ref_template="#/components/schemas/{name}",
    )
    schemas_by_route: dict[str, list[Any]] = {}
    for (route, _), schema in zip(route_types, schemas, strict=True):
        schemas_by_route.setdefault(route.unique_id, []).append(schema)
    for route in routes:
        method = route.method
        operation = spec["paths"][route.path_format][method.lower()]
        responses = operation["responses"]
        responses.pop("422", None)
        for status, response in responses.items():
            if status.startswith("2") and status != "204" and route.unique_id in schemas_by_route:
                content = response.setdefault("content", {})
                route_schemas = schemas_by_route[route.unique_id]
                schema = route_schemas[0] if len(route_schemas) == 1 else {"anyOf": route_schemas}
                content["application/json"] = {"schema": schema}
        responses.setdefault(
            "default", {"description": "A problem", "content": {PROBLEM_JSON: {"schema": problem}}}
        )
        if roles := access.ROLES_BY_ROUTE[method, route.path_format]:
            operation["security"] = [{"bearer": []}]
            if route.path_format in access.BASIC_AUTH_ROUTES:
                operation["security"].append({"basic": []})
            operation["x-roles"] = sorted(roles)
    all_schemas = spec["components"]["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        all_schemas.pop(unused)
    assert not all_schemas.keys() & components.keys(), "request and response schema names collide"
    all_schemas.update(components)
    spec["components"]["securitySchemes"] = {
        scheme: {"type": "http", "scheme": scheme} for scheme in ("bearer", "basic")
    }
    return spec
