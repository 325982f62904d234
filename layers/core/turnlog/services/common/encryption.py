"""Encrypts tenants' secrets at rest with the deployment's key."""

import secrets

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from turnlog.errors import Conflict
from turnlog.services.common.context import Context

_NONCE_BYTES = 12


def encrypt_secret(context: Context, plaintext: bytes) -> bytes:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    cipher = AESGCM(context.deployment.encryption_key())
    return nonce + cipher.encrypt(nonce, plaintext, context.tenant.encode())


def decrypt_secret(context: Context, ciphertext: bytes) -> bytes:
    cipher = AESGCM(context.deployment.encryption_key())
    try:
        return cipher.decrypt(
            ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], context.tenant.encode()
        )
    except InvalidTag as error:
        raise Conflict("A stored secret was encrypted under another key: set it again.") from error
