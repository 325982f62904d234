"""Domain errors. `api.error_responses` maps each to a status code."""

from collections.abc import Mapping


class TurnlogError(Exception):
    """Base class. The message and the RFC 9457 `extensions` are safe to return to the caller."""

    extensions: Mapping[str, object] = {}


class MalformedInput(TurnlogError):
    """The input cannot be decoded in its declared format."""


class InvalidInputError(TurnlogError):
    """A value is well-formed but fails validation."""


class UnsupportedMediaType(TurnlogError):
    """The content type or encoding is not supported."""


class PayloadTooLarge(TurnlogError):
    pass


class Unauthenticated(TurnlogError):
    pass


class Forbidden(TurnlogError):
    pass


class NotFound(TurnlogError):
    pass


class Conflict(TurnlogError):
    """The request conflicts with the current state of the resource."""


class UpstreamFailed(TurnlogError):
    """A call to a tenant-supplied URL failed."""


class Unavailable(TurnlogError):
    """A transient failure: the request can be retried.

    The state machine matches this class name.
    """


class WriteFailed(Unavailable):
    """Local storage rejected a write. An immediate retry would fail too, so callers back off."""


class DiskFull(WriteFailed):
    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "The server's disk is full, so data cannot be written. Free space on the disk that"
            " holds its data directory; no restart is needed."
        )
