"""The Lambda authorizer. For an API key, it imports neither FastAPI nor pydantic."""

from functools import partial

from aws_lambda_powertools.utilities.data_classes.api_gateway_authorizer_event import (
    APIGatewayAuthorizerRequestEvent,
)
from aws_lambda_powertools.utilities.typing import LambdaContext

from turnlog.api import access
from turnlog.aws.callers import build_authorizer_context, get_oidc_client_id
from turnlog.aws.resources import open_store
from turnlog.aws.telemetry import (
    Event,
    Handler,
    logger,
    record_rejected_traces,
    with_lambda_logging,
)
from turnlog.errors import Forbidden, Unauthenticated
from turnlog.services.auth import credentials
from turnlog.services.common.roles import Caller


def create_authorizer_handler() -> Handler:
    store = open_store()

    def authorize(event: Event, context: LambdaContext) -> Event:
        request = APIGatewayAuthorizerRequestEvent(event)
        method, route = request.http_method, request.resource
        try:
            credential = credentials.parse_authorization(
                request.headers.get("authorization"), allow_basic=route in access.BASIC_AUTH_ROUTES
            )
            caller = credentials.authenticate(store, credential, partial(_verify_token, event))
        except Unauthenticated as error:
            logger.info("Refused", method=method, route=route, reason=str(error))
            record_rejected_traces(event, 401)
            # API Gateway returns 401 only for this exact message.
            raise PermissionError("Unauthorized") from None
        try:
            access.check_role(method, route, caller.role)
        except Forbidden:
            caller_fields = {"tenant": caller.tenant, "role": caller.role, "actor": caller.actor}
            logger.info("Denied", method=method, route=route, extra=caller_fields)
            record_rejected_traces(event, 403)
            return _build_policy("Deny", caller, event)
        return _build_policy("Allow", caller, event)

    return with_lambda_logging(authorize)


def _verify_token(event: Event, token: str) -> Caller:
    from turnlog.services.auth import oidc
    from turnlog.services.common.settings import Settings

    settings = Settings()
    settings.oidc_client_id = settings.oidc_client_id or get_oidc_client_id(event)
    return oidc.verify_id_token(settings, token)


def _build_policy(effect: str, caller: Caller, event: Event) -> Event:
    # API Gateway caches the policy per credential, method and route, regardless of path parameters.
    api, stage, method = event["methodArn"].split("/")[:3]
    statement = {
        "Effect": effect,
        "Action": "execute-api:Invoke",
        "Resource": f"{api}/{stage}/{method}/*",
    }
    return {
        "principalId": caller.actor,
        "policyDocument": {"Version": "2012-10-17", "Statement": [statement]},
        "context": build_authorizer_context(caller),
    }
