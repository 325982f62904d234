"""Authenticates the callers of a local server."""

from turnlog.services.auth import credentials
from turnlog.services.common.context import Deployment
from turnlog.services.common.roles import Caller


def identify_caller(deployment: Deployment, credential: str) -> Caller:
    def verify_token(token: str) -> Caller:
        from turnlog.services.auth import oidc  # most local servers never see a token

        return oidc.verify_id_token(deployment.settings, token)

    return credentials.authenticate(deployment.store, credential, verify_token)
