"""Routes that authorize the caller before reading the body, and return msgspec structs."""

import functools
import inspect
import pkgutil
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, get_args
from urllib.parse import unquote

import msgspec
from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.convertors import StringConvertor, register_url_convertor

from turnlog import ids
from turnlog.api import access, error_responses
from turnlog.api.bodies import JsonRequest
from turnlog.api.dependencies import resolve_moved_conversation
from turnlog.api.request_limits import BodyMemoryReservation, run_external_call
from turnlog.errors import InvalidInputError, NotFound
from turnlog.services.common.context import Context, Deployment
from turnlog.services.common.roles import Caller

_encode = msgspec.json.Encoder().encode
NO_STORE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_ROUTES_PACKAGE = "turnlog.api.routes"
# Routes are tried in order, so the most requested come first.
_BUSIEST_GROUPS = ("ingest", "turn", "debug_log")


@dataclass
class Host:
    deployment: Deployment
    identify: Callable[[Request], Awaitable[Caller]]
    # The origin that oversized responses redirect to. The dashboard's CSP allows it.
    download_origin: str | None = None
    # False during the first integrity check. Raises `Unavailable` if the store is unhealthy.
    is_store_healthy: Callable[[], bool] = lambda: True


class _AgentIdConvertor(StringConvertor):
    regex = "(?!conversations(?:/|$))[^/]+"


register_url_convertor("agent", _AgentIdConvertor())


class Route(APIRoute):
    response_type: Any = None

    @property
    def method(self) -> str:
        return next(iter(self.methods or {"GET"}))

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        method = self.method
        is_public = access.ROLES_BY_ROUTE[method, self.path_format] is None

        async def authorize_and_handle(request: Request) -> Response:
            try:
                if not is_public:
                    host: Host = request.app.state.host
                    caller = await host.identify(request)
                    access.check_role(method, self.path_format, caller.role)
                    request.scope["turnlog.context"] = Context(host.deployment, caller)
                    _decode_ids(request.path_params, method)
                with BodyMemoryReservation() as request.scope["turnlog.held_bytes"]:
                    if self.body_field:
                        request = await JsonRequest.from_request(request)
                    return await handle(request)
            except Exception as error:
                return await error_responses.build_error_response(request, error)

        return authorize_and_handle


def _decode_ids(parameters: dict[str, Any], method: str) -> None:
    for name, encoded in parameters.items():
        parameters[name] = unquote(encoded)
        if ids.is_too_long(parameters[name]):
            error_type = NotFound if method in ("GET", "DELETE") else InvalidInputError
            raise error_type(f"{name}: an id may be {ids.MAX_ID_BYTES} bytes at most.")


def build_json_response(content: object, status: int = 200) -> Response:
    return Response(_encode(content), status, NO_STORE_HEADERS, "application/json")


class Router:
    def __init__(self, tag: str) -> None:
        self.routes: list[Route] = []
        self._tag = tag

    def route[Endpoint: Callable[..., Any]](
        self,
        method: str,
        path: str,
        status: int = 200,
        *,
        response_type: Any = None,
        calls_external_service: bool = False,
        **options: Any,
    ) -> Callable[[Endpoint], Endpoint]:
        """Register an endpoint that returns a struct, None, or a response of `response_type`.

        Set `calls_external_service` if the endpoint waits for a tenant-supplied URL.
        """

        # Routes that modify a whole conversation must not follow a moved turn to its new
        # conversation: the caller's id referred to a single turn.
        follows_moved_turn = (
            "{conversationId}" in path
            and (method == "GET" or "{turnId}" in path)
            and access.ROLES_BY_ROUTE[method, path] is not None
        )

        def register(endpoint: Endpoint) -> Endpoint:
            route = Route(
                path.replace("{agentId}", "{agentId:agent}"),
                _wrap_endpoint(endpoint, status, calls_external_service=calls_external_service),
                dependencies=[Depends(resolve_moved_conversation)] if follows_moved_turn else None,
                methods=[method],
                status_code=status,
                tags=[self._tag],
                operation_id=endpoint.__name__,
                response_model=None,
                response_class=Response,
                **options,
            )
            return_type = inspect.signature(endpoint).return_annotation
            is_struct = all(
                isinstance(member_type, msgspec.StructMeta)
                for member_type in get_args(return_type) or [return_type]
            )
            route.response_type = response_type or (return_type if is_struct else None)
            self.routes.append(route)
            return endpoint

        return register


def list_route_groups() -> list[str]:
    names = [
        module.name for module in pkgutil.iter_modules(import_module(_ROUTES_PACKAGE).__path__)
    ]
    return [*_BUSIEST_GROUPS, *(name for name in names if name not in _BUSIEST_GROUPS)]


def load_routes(groups: Iterable[str]) -> list[Route]:
    modules = (import_module(f"{_ROUTES_PACKAGE}.{name}") for name in groups)
    return [route for module in modules for route in module.router.routes]


def _wrap_endpoint(
    endpoint: Callable[..., Any], status: int, *, calls_external_service: bool
) -> Callable[..., Any]:
    """Encode the result of `endpoint` with msgspec, because FastAPI cannot serialize structs."""

    def build_response(result: object) -> Response:
        if result is None:
            return Response(status_code=status)
        return result if isinstance(result, Response) else build_json_response(result, status)

    def call_sync(**arguments: Any) -> Response:
        return build_response(endpoint(**arguments))

    async def call_async(**arguments: Any) -> Response:
        return build_response(await endpoint(**arguments))

    async def call_outside_shared_pool(**arguments: Any) -> Response:
        return await run_external_call(functools.partial(call_sync, **arguments))

    decorate = functools.wraps(endpoint)
    if inspect.iscoroutinefunction(endpoint):
        return decorate(call_async)
    return decorate(call_outside_shared_pool) if calls_external_service else decorate(call_sync)
