"""The HTTP client for tenant-supplied URLs, with SSRF protection."""

import ipaddress
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from http.client import HTTPException
from typing import TYPE_CHECKING

from msgspec import Struct
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError, LocationParseError, NewConnectionError
from urllib3.util import Url, create_urllib3_context, parse_url

from turnlog.errors import InvalidInputError, UpstreamFailed

if TYPE_CHECKING:
    from turnlog.services.common.settings import Settings

_MAX_RESPONSE_BYTES = 16 * 1024
_NAT64_NETWORK = ipaddress.ip_network("64:ff9b::/96")
_IPV4_COMPATIBLE = ipaddress.ip_network("::/96")


class HttpResponse(Struct):
    status: int
    retry_after: str | None
    content_type: str
    body: bytes  # truncated to about `_MAX_RESPONSE_BYTES`

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def format_error(self, max_length: int | None = 300) -> str:
        text = " ".join(self.body.decode(errors="replace").split())[:max_length]
        redirect_hint = " Redirects are not followed." if 300 <= self.status < 400 else ""
        return f"{self.status}{': ' if text else '.'}{text}{redirect_hint}"


class Unreachable(UpstreamFailed):
    """No response was received, so the request can be retried."""


def validate_url(settings: Settings, field: str, url_text: str) -> None:
    """Raise `InvalidInputError` for `field` if `url_text` is malformed or its host is not allowed.

    An unresolvable host is accepted, because each request validates its IP addresses again.
    """
    try:
        _resolve_allowed_ips(settings, _parse_url(url_text))
    except InvalidInputError as error:
        raise InvalidInputError(f"{field}: {error}") from error
    except Unreachable:
        pass


def post(
    settings: Settings,
    url_text: str,
    body: bytes,
    headers: Mapping[str, str],
    timeout_seconds: float = 10,
) -> HttpResponse:
    url = _parse_url(url_text)
    failure = None
    deadline = time.monotonic() + timeout_seconds
    for ip in _resolve_allowed_ips(settings, url)[:3]:
        try:
            return _post_to_ip(ip, url, body, headers, deadline)
        except NewConnectionError as error:
            failure = (
                f"cannot be reached ({getattr(error.__cause__, 'strerror', None) or 'no route'})"
            )
        except (HTTPError, HTTPException, OSError) as error:
            failure = (
                "did not answer in time"
                if time.monotonic() >= deadline
                else f"dropped the call ({type(error).__name__})"
            )
            break
    raise Unreachable(f"{url.netloc} {failure}.")


def _post_to_ip(
    ip: str, url: Url, body: bytes, headers: Mapping[str, str], deadline: float
) -> HttpResponse:
    # Connect to the validated IP address, so that DNS rebinding cannot change the target.
    timeout_seconds = max(0.1, deadline - time.monotonic())
    connection = (
        HTTPSConnection(
            ip,
            url.port or 443,
            timeout=timeout_seconds,
            server_hostname=_get_host(url),
            ssl_context=_get_tls_context(),
        )
        if url.scheme == "https"
        else HTTPConnection(ip, url.port or 80, timeout=timeout_seconds)
    )
    request_headers = {"User-Agent": "turnlog", **headers, "Host": url.netloc or ""}
    with closing(connection):
        connection.connect()
        with _enforce_deadline(connection.sock, deadline):
            with suppress(ConnectionError):  # the server may reject the request mid-upload
                connection.request(
                    "POST", url.request_uri, body, request_headers, preload_content=False
                )
            with connection.getresponse() as response:
                received = b""
                with suppress(HTTPError):  # the status is valid even if reading the body fails
                    while len(received) < _MAX_RESPONSE_BYTES and (
                        chunk := response.read1(_MAX_RESPONSE_BYTES, decode_content=False)
                    ):
                        received += chunk
    response_headers = response.headers
    return HttpResponse(
        response.status,
        response_headers.get("Retry-After"),
        response_headers.get("Content-Type", ""),
        received,
    )


@cache
def _get_tls_context() -> ssl.SSLContext:
    """Return a cached TLS context, because loading CA certificates is slower than most requests."""
    context = create_urllib3_context()
    context.load_default_certs()
    return context


@contextmanager
def _enforce_deadline(sock: socket.socket, deadline: float) -> Iterator[None]:
    """Shut down `sock` at `deadline`.

    A socket timeout applies to each read, so it does not bound the duration of a slow response.
    """

    def shut_down_socket() -> None:
        with suppress(OSError):
            socket.socket.shutdown(sock, socket.SHUT_RDWR)  # bypass the TLS wrapper

    timer = threading.Timer(deadline - time.monotonic(), shut_down_socket)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _parse_url(url_text: str) -> Url:
    try:
        url = parse_url(url_text.strip())
    except LocationParseError as error:
        raise InvalidInputError("it is not a valid address.") from error
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidInputError("it must be an http or https address.")
    if url.auth:
        raise InvalidInputError("it must not hold a user name or password.")
    return url


def _get_host(url: Url) -> str:
    return (url.host or "").strip("[]").lower()


def _resolve_allowed_ips(settings: Settings, url: Url) -> list[str]:
    host = _get_host(url)
    try:
        address_infos = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise Unreachable(f"The name {host} does not resolve.") from error
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in address_infos))
    allowed_hosts = {
        name.strip().strip("[]").lower() for name in settings.allowed_private_hosts.split(",")
    }
    if not ({host, url.netloc} & allowed_hosts) and not all(map(_is_public_ip, addresses)):
        raise InvalidInputError(
            f"{host} is not a public address. To use it, add it to TURNLOG_ALLOWED_PRIVATE_HOSTS."
        )
    return addresses


def _is_public_ip(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if ip.is_site_local:
            return False
        if ip in _NAT64_NETWORK or ip in _IPV4_COMPATIBLE:
            ip = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF)
        else:
            ip = ip.ipv4_mapped or ip.sixtofour or ip
    return ip.is_global and not ip.is_multicast
