from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from msgspec import Struct

from turnlog.api.access import LANGFUSE_TRACE_PAGE
from turnlog.api.dependencies import TurnId
from turnlog.api.routing import Host, Router, build_json_response

router = Router("Service")


class Health(Struct):
    status: str


class OidcClient(Struct):
    authorization_endpoint: str
    token_endpoint: str
    client_id: str


class SignIn(Struct):
    oidc: OidcClient | None


@router.route("GET", "/healthz")
def get_health(request: Request) -> Health:
    """Return 503 if the store is corrupt or its disk is full, and `checking` during the first
    check.
    """
    host: Host = request.app.state.host
    return Health("ok" if host.is_store_healthy() else "checking")


@router.route("GET", "/openapi.json", include_in_schema=False)
def get_openapi() -> Response:
    from turnlog.api.openapi import build_openapi_document  # it imports every route

    return build_json_response(build_openapi_document())


@router.route("GET", "/sign-in.json")
def get_sign_in(request: Request) -> SignIn:
    """Return the dashboard's OIDC configuration, if there is one."""
    settings = request.app.state.host.deployment.settings
    if not settings.oidc_issuer or not settings.oidc_client_id:
        return SignIn(None)
    from turnlog.services.auth.oidc import discover_endpoints

    endpoints = discover_endpoints(settings.oidc_issuer)
    return SignIn(
        OidcClient(
            endpoints["authorization_endpoint"],
            endpoints["token_endpoint"],
            settings.oidc_client_id,
        )
    )


@router.route("GET", LANGFUSE_TRACE_PAGE, include_in_schema=False)
async def redirect_langfuse_trace_url(turn_id: TurnId) -> Response:
    """Redirect a `get_trace_url()` link to the dashboard, which finds the turn after sign-in."""
    # Relative, because a stage or a proxy may add a path prefix.
    return RedirectResponse(f"../../../?{urlencode({'id': turn_id, 'open': 'true'})}")
