"""Resolves a credential to a tenant and a role."""

import base64
import hashlib
from collections.abc import Callable
from urllib.parse import unquote

from turnlog.errors import Unauthenticated
from turnlog.services.common import storage_keys
from turnlog.services.common.roles import Caller
from turnlog.storage.store import Store

KEY_PREFIX = "tlk_"


def hash_key(key: str) -> str:
    # A key has 256 random bits, so a slow hash would add no security.
    return hashlib.sha256(key.encode()).hexdigest()


def parse_authorization(authorization: str | None, *, allow_basic: bool = False) -> str:
    # Some exporters send OTEL_EXPORTER_OTLP_HEADERS without percent-decoding it.
    scheme, _, credential = unquote(authorization or "").strip().partition(" ")
    scheme, credential = scheme.lower(), credential.strip()
    if scheme == "basic" and allow_basic:
        return _parse_basic_password(credential)
    if scheme != "bearer" or not credential:
        raise Unauthenticated("Send a key or token as `Authorization: Bearer …`.")
    return credential


def _parse_basic_password(encoded: str) -> str:
    try:
        password = base64.b64decode(encoded).decode().partition(":")[2].strip()
    except ValueError as error:
        raise Unauthenticated("Basic credentials must be `name:key` in base64.") from error
    if not password.startswith(KEY_PREFIX) or is_token(password):
        raise Unauthenticated(
            "The password must be a turnlog key. Langfuse's SDKs read it from LANGFUSE_SECRET_KEY."
        )
    return password


def is_token(credential: str) -> bool:
    return credential.count(".") == 2


def authenticate(store: Store, credential: str, verify_token: Callable[[str], Caller]) -> Caller:
    if is_token(credential):
        return verify_token(credential)
    if caller := store.get(storage_keys.get_credential_key(hash_key(credential)), Caller):
        return caller
    raise Unauthenticated("The key is unknown or revoked.")
