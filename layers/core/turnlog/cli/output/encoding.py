"""Output to streams whose encoding cannot represent all of Unicode."""

import codecs
import io
import json
import sys

_ERROR_HANDLER = "turnlog.json_escape"


def configure_streams() -> None:
    """Make stdout and stderr write an unencodable character as a JSON escape, and not raise."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ERROR_HANDLER)


def escape_json_for_stdout(document: str) -> str:
    """Return the JSON `document` in ASCII unless stdout is UTF-8, which JSON parsers assume."""
    if codecs.lookup(sys.stdout.encoding or "utf-8").name == "utf-8":
        return document
    return document.encode("ascii", _ERROR_HANDLER).decode()


def _escape_unencodable(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error(_ERROR_HANDLER, _escape_unencodable)
