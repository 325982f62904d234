"""Verifies tokens from an OpenID Connect issuer."""

from functools import cache
from json import JSONDecodeError
from typing import TYPE_CHECKING, Any, get_args

import jwt
import urllib3

from turnlog import ids
from turnlog.errors import Unauthenticated, Unavailable
from turnlog.services.common.roles import Caller, Role

if TYPE_CHECKING:
    from turnlog.services.common.settings import Settings

_SIGNING_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "ES256", "ES384", "EdDSA"]
# `email` has the highest priority, because names are not unique.
_NAME_CLAIMS = ("email", "preferred_username", "name", "cognito:username")
_MAX_NAME_LENGTH = 254


@cache
def discover_endpoints(issuer: str) -> dict[str, Any]:
    url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
    try:
        document = urllib3.request("GET", url, timeout=3, retries=1).json()
        return {
            name: document[name]
            for name in ("jwks_uri", "authorization_endpoint", "token_endpoint")
        }
    except (urllib3.exceptions.HTTPError, ValueError, KeyError, TypeError) as error:
        raise Unavailable("The sign-in issuer's configuration cannot be read.") from error


@cache
def _get_jwk_client(issuer: str) -> jwt.PyJWKClient:
    return jwt.PyJWKClient(discover_endpoints(issuer)["jwks_uri"], timeout=3)


def verify_id_token(settings: Settings, token: str) -> Caller:
    issuer, audience = settings.oidc_issuer, settings.oidc_client_id
    if not issuer or not audience:
        raise Unauthenticated("This deployment takes keys only: it has no OIDC issuer.")
    try:
        algorithm = jwt.get_unverified_header(token).get("alg")
        if algorithm not in _SIGNING_ALGORITHMS:
            raise jwt.InvalidAlgorithmError(f"alg must be one of {', '.join(_SIGNING_ALGORITHMS)}")
        # Use the raw key, because a JWK without `alg` accepts only its key type's default
        # algorithm.
        public_key = _get_jwk_client(issuer).get_signing_key_from_jwt(token).key
        claims = jwt.decode(
            token,
            jwt.Key.load(public_key, algorithm),
            _SIGNING_ALGORITHMS,
            audience=audience,
            issuer=issuer,
            leeway=5,
            options={"require": ["exp", "sub"]},
        )
    except (jwt.PyJWKClientConnectionError, JSONDecodeError) as error:
        raise Unavailable("The sign-in issuer's keys cannot be read.") from error
    except jwt.ExpiredSignatureError as error:
        raise Unauthenticated("The token has expired.") from error
    except (jwt.PyJWTError, TypeError) as error:
        raise Unauthenticated("The token is not valid for this deployment.") from error
    tenant: Any = claims.get(settings.oidc_tenant_claim)
    role: Any = claims.get(settings.oidc_role_claim)
    if (
        type(tenant) is not str
        or not tenant
        or ids.is_too_long(tenant)
        or role not in get_args(Role)
    ):
        raise Unauthenticated(
            f"The token needs the claims {settings.oidc_tenant_claim}"
            f" and {settings.oidc_role_claim}."
        )
    names = (claims.get(claim) for claim in _NAME_CLAIMS)
    name = next((name for name in names if type(name) is str and name.strip()), "")
    printable = "".join(filter(str.isprintable, name[:_MAX_NAME_LENGTH]))
    return Caller(tenant, role, f"user:{claims['sub']}", printable)
