"""Extracts images and audio from a span, in any provider's format."""

import base64
import re
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from turnlog.traces.conventions.messages import get_first_value
from turnlog.traces.json_values import parse_structured
from turnlog.traces.models import Step

MediaKind = Literal["image", "audio"]

_DATA_URL_PATTERN = re.compile(
    r"data:(image|audio)/[\w.+-]{1,40}(?:;[\w=-]{1,40}){0,3};base64,[\w+/=-]*"
)
_MEDIA_TYPE_PATTERN = re.compile(r"(image|audio)/[\w.+-]{1,40}")
_BASE64_PATTERN = re.compile(r"[\w+/=\s-]+", re.ASCII)
_URL_SAFE = str.maketrans("-_", "+/", " \r\n")
_TYPE_KEYS = ("mime_type", "mimeType", "media_type", "mediaType")
_DATA_KEYS = ("data", "content", "bytes", "base64", "b64_json", "image", "result")
_URL_KEYS = ("url", "uri", "image_url", "image", "file_uri", "fileUri")
_OUTPUT_NAME_PATTERN = re.compile(r"output|result|completion|response|choice")
_BASE64_SIGNATURES = (
    ("iVBORw0KGg", "image/png"),
    ("/9j/", "image/jpeg"),
    ("R0lGOD", "image/gif"),
    ("SUQz", "audio/mpeg"),
    ("T2dnUw", "audio/ogg"),
    ("ZkxhQ", "audio/flac"),
)
_RIFF_SIGNATURE = "UklGR"
_MIN_UNTYPED_CHARACTERS = 40
_MAX_DEPTH = 40


class Media(Struct, frozen=True):
    """An image or audio clip.

    `url` is a `data:` URL, or an external URL that the trace references.
    """

    side: Literal["input", "output"]
    kind: MediaKind
    url: str


def extract_media(step: Step) -> list[Media]:
    entries = [*step.attributes.items(), *((event.name, event.attributes) for event in step.events)]
    media = (
        Media("output" if _OUTPUT_NAME_PATTERN.search(name) else "input", kind, url)
        for name, value in entries
        for kind, url in _iter_media({name.rpartition(".")[2]: value}, _infer_kind(name), 0)
    )
    return list(dict.fromkeys(media))


def _infer_kind(name: Any) -> MediaKind | None:
    name = name if type(name) is str else ""
    return "image" if "image" in name else "audio" if "audio" in name else None


def _iter_media(value: Any, hint: MediaKind | None, depth: int) -> Iterator[tuple[MediaKind, str]]:
    """Yield the media in `value`. `hint` is the kind implied by the enclosing key or part."""
    if depth > _MAX_DEPTH:
        return
    value = parse_structured(value)
    if type(value) is str:
        for match in _DATA_URL_PATTERN.finditer(value):
            yield "image" if match[1] == "image" else "audio", match[0]
    elif type(value) is list:
        for item in value:
            yield from _iter_media(item, None, depth + 1)
    elif type(value) is dict:
        hint = _infer_kind(get_first_value(value, "modality", "type")) or hint
        if part := _read_media_part(value, hint):
            yield part
            return
        for key, item in value.items():
            inherited = hint if key == "source" else None
            yield from _iter_media(item, _infer_kind(key) or inherited, depth + 1)


def _read_media_part(
    fields: dict[str, Any], hint: MediaKind | None
) -> tuple[MediaKind, str] | None:
    declared_type = _MEDIA_TYPE_PATTERN.match(str(get_first_value(fields, *_TYPE_KEYS)))
    kind = _infer_kind(declared_type[1]) if declared_type else hint
    data = get_first_value(fields, *_DATA_KEYS)
    if type(data) is bytes:
        data = base64.b64encode(data).decode()
    if type(data) is str and _BASE64_PATTERN.fullmatch(data):
        data = data.translate(_URL_SAFE)
        media_type = _detect_media_type(data) or (declared_type[0] if declared_type else None)
        if not media_type and kind and len(data) >= _MIN_UNTYPED_CHARACTERS and "format" in fields:
            media_type = "audio/mpeg" if kind == "audio" else "image/png"
        if media_type and (media_kind := _infer_kind(media_type.partition("/")[0])):
            return media_kind, f"data:{media_type};base64,{data}"
    url = get_first_value(fields, *_URL_KEYS)
    if kind and type(url) is str and url.startswith(("http://", "https://", "gs://", "s3://")):
        return kind, url
    return None


def _detect_media_type(data: str) -> str | None:
    if len(data) < _MIN_UNTYPED_CHARACTERS:
        return None
    if data.startswith(_RIFF_SIGNATURE):
        return "image/webp" if data[12:16] == "RUJQ" else "audio/wav"
    return next((name for start, name in _BASE64_SIGNATURES if data.startswith(start)), None)
