"""The base class of destination types that POST to a URL."""

import re
from abc import abstractmethod
from collections.abc import Container
from urllib.parse import urlsplit

from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from turnlog.errors import Conflict, InvalidInputError
from turnlog.services.common import http_client
from turnlog.services.common.context import Context
from turnlog.services.push.batches import Batch
from turnlog.services.push.records import Destination, DestinationSecrets
from turnlog.services.push.types.base import DestinationType, SendResult
from turnlog.services.redaction.rules import load_scrubber

_MAX_MESSAGE_LENGTH, _MIN_QUOTE_BYTES = 400, 16
_RESERVED_HEADERS = {
    "host",
    "content-length",
    "content-type",
    "content-encoding",
    "transfer-encoding",
    "connection",
}


class HttpDestination(DestinationType):
    retryable_statuses: Container[int] = frozenset({408, 429, *range(500, 600)})

    @abstractmethod
    def build_headers(self, secrets: DestinationSecrets, batch: Batch) -> dict[str, str]:
        """Return the headers that turnlog adds to the tenant's custom headers."""

    def validate_settings(self, context: Context, url: str | None, headers: dict[str, str]) -> None:
        http_client.validate_url(context.deployment.settings, "url", url or "")
        if reserved := _RESERVED_HEADERS & {header.lower() for header in headers}:
            raise InvalidInputError(f"headers: turnlog sets {min(reserved)} itself.")

    def send_batch(self, context: Context, destination: Destination, batch: Batch) -> SendResult:
        url = destination.url or ""
        try:
            secrets = destination.decrypt_secrets(context)
            headers = secrets.headers | self.build_headers(secrets, batch)
            response = http_client.post(context.deployment.settings, url, batch.body, headers)
        except http_client.Unreachable as error:
            return SendResult(str(error), retry_after=0)
        except (InvalidInputError, Conflict) as error:
            return SendResult(str(error), is_rejected=True)
        result = self.parse_response(response)
        if result.message:
            message = _redact_credentials(result.message, url, secrets.headers)
            message = load_scrubber(context).scrub(message)[:_MAX_MESSAGE_LENGTH]
            result.message = _redact_quoted_body(message, batch.body)
        return result

    def parse_response(self, response: http_client.HttpResponse) -> SendResult:
        if response.ok:
            return SendResult()
        message = f"The destination answered {response.format_error(None)}"
        if response.status not in self.retryable_statuses:
            return SendResult(message, is_rejected=True)
        try:
            return SendResult(
                message, retry_after=Retry().parse_retry_after(response.retry_after or "0")
            )
        except InvalidHeader:
            return SendResult(message, retry_after=0)


def _redact_credentials(message: str, url: str, headers: dict[str, str]) -> str:
    """Redact header values and parts of `url`, which an error `message` may echo."""
    parsed_url = urlsplit(url)
    header_secrets = [word for value in headers.values() for word in value.split()[-1:]]
    url_parts = re.split(r"[/&=]", f"{parsed_url.path}/{parsed_url.query}")
    for secret in (*header_secrets, *(part for part in url_parts if len(part) > 7)):
        message = message.replace(secret, "[redacted]") if len(secret) > 3 else message
    return message


def _redact_quoted_body(message: str, body: bytes) -> str:
    """Redact substrings of `body` from `message`, which is retained longer than the turn."""
    encoded, quoted_offsets = message.encode(), set[int]()
    for start in range(len(encoded) - _MIN_QUOTE_BYTES + 1):
        if encoded[start : start + _MIN_QUOTE_BYTES] in body:
            quoted_offsets.update(range(start, start + _MIN_QUOTE_BYTES))
    masked = bytes(
        0 if position in quoted_offsets else byte for position, byte in enumerate(encoded)
    )
    return re.sub("\0+", "[…]", masked.decode(errors="ignore"))
