"""Media that Langfuse's SDKs extract from a span and upload separately.

An upload is stored as a log record of its span, so it is scrubbed, exported, expired and deleted
with its turn. The SDK sends it without a credential, so the upload URL has a signed token.
"""

import base64
import hashlib
import hmac

import msgspec
from msgspec import Struct
from pydantic import BaseModel, Field

from turnlog.errors import Forbidden, InvalidInputError
from turnlog.services.common.context import Context, Deployment
from turnlog.services.common.roles import Caller
from turnlog.services.ingest.diagnostic_events import record_rejections
from turnlog.services.ingest.spans import ingest_log_records
from turnlog.traces.otlp.protobuf import RejectionCounts
from turnlog.traces.otlp.span import LOG_BODY, SpanOrigin, make_span, write_attributes

# Lambda limits an event to 6 MiB, and its body is base64-encoded.
_MAX_BYTES_ON_LAMBDA = 4_500_000
_MAX_BYTES = 32 << 20
_TOKEN_LIFETIME_SECONDS = 3600
_MEDIA_ID_LENGTH = 22
_ORIGIN = SpanOrigin.from_attributes({}, "")


class LangfuseMediaRequest(BaseModel):
    trace_id: str = Field(alias="traceId", pattern="^[0-9a-f]{32}$")
    span_id: str = Field(alias="observationId", pattern="^[0-9a-f]{16}$")
    content_type: str = Field(alias="contentType", pattern=r"^[\w.+-]{1,40}/[\w.+-]{1,100}$")
    content_length: int = Field(alias="contentLength", ge=0)
    sha256: str = Field(alias="sha256Hash", pattern="^[A-Za-z0-9+/]{43}=$")
    field: str = Field(pattern="^[a-z]{1,20}$", description="`input`, `output` or `metadata`")


class UploadGrant(Struct, array_like=True):
    """Permission to attach the content with the hash `sha256` to one span."""

    tenant: str
    actor: str
    issued_at_ns: int
    trace_id: str
    span_id: str
    content_type: str
    sha256: str
    field: str

    @property
    def media_id(self) -> str:
        """The id derived from `sha256`. The SDK cancels the upload if its own id differs."""
        return self.sha256.replace("+", "-").replace("/", "_")[:_MEDIA_ID_LENGTH]


def grant_upload(context: Context, request: LangfuseMediaRequest) -> tuple[str, str]:
    """Return the media id and the upload token for `request`."""
    is_lambda = context.deployment.settings.lambda_concurrency is not None
    if request.content_length > (max_bytes := _MAX_BYTES_ON_LAMBDA if is_lambda else _MAX_BYTES):
        raise InvalidInputError(f"contentLength: a media file may be {max_bytes:,} bytes at most.")
    grant = UploadGrant(
        context.tenant,
        context.caller.actor,
        int(context.store.now() * 1e9),
        **request.model_dump(exclude={"content_length"}),
    )
    encoded = msgspec.json.encode(grant).hex()
    return grant.media_id, f"{encoded}.{_sign_grant(context.deployment, encoded)}"


def verify_upload_token(deployment: Deployment, token: str) -> tuple[Context, UploadGrant]:
    """Return the context and grant that `token` encodes.

    Raise `Forbidden` if its signature is invalid or it has expired.
    """
    encoded, _, signature = token.partition(".")
    if not hmac.compare_digest(signature.encode(), _sign_grant(deployment, encoded).encode()):
        raise Forbidden("token: the signature is invalid.")
    grant = msgspec.json.decode(bytes.fromhex(encoded), type=UploadGrant)
    if deployment.store.now() - grant.issued_at_ns / 1e9 > _TOKEN_LIFETIME_SECONDS:
        raise Forbidden(f"token: it expired {_TOKEN_LIFETIME_SECONDS} seconds after it was issued.")
    return Context(deployment, Caller(grant.tenant, "agent", grant.actor)), grant


def store_media(context: Context, grant: UploadGrant, content: bytes) -> None:
    if base64.b64encode(hashlib.sha256(content).digest()).decode() != grant.sha256:
        raise InvalidInputError("sha256Hash: the uploaded content has a different hash.")
    data_url = f"data:{grant.content_type};base64,{base64.b64encode(content).decode()}"
    event = {
        "name": f"langfuse.media.{grant.field}",
        "time_unix_nano": grant.issued_at_ns,
        "attributes": write_attributes({"media_id": grant.media_id, LOG_BODY: data_url}),
    }
    carrier_span = make_span(
        _ORIGIN,
        {},
        trace_id=bytes.fromhex(grant.trace_id),
        span_id=bytes.fromhex(grant.span_id),
        start_time_unix_nano=grant.issued_at_ns,
        events=[event],
    )
    rejections = RejectionCounts()
    ingest_log_records(context, [carrier_span], rejections)
    record_rejections(context, "media_files", rejections)


def _sign_grant(deployment: Deployment, encoded_grant: str) -> str:
    key = (deployment.fingerprint_key or deployment.encryption_key)()
    return hmac.digest(key, f"media upload {encoded_grant}".encode(), "sha256").hex()
