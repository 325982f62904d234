"""Parses trace files in any supported format and encoding."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from functools import partial
from io import SEEK_END, BufferedIOBase, BufferedReader
from typing import Any

import msgspec

from turnlog.cli.json_documents import Document, iter_documents
from turnlog.cli.trace_import import jaeger, langfuse, otlp_json, phoenix
from turnlog.cli.trace_import.text_chunks import iter_text_chunks
from turnlog.errors import MalformedInput
from turnlog.traces.formats.export_json import EXPORT_FORMAT
from turnlog.traces.otlp import from_json, logs, protobuf
from turnlog.traces.otlp.span import Span

_UNKNOWN_FORMAT_MESSAGE = (
    "it is neither OTLP traces nor a turnlog export,"
    " nor a download from Tempo, Jaeger, Langfuse or Phoenix"
)
_LIST_KEYS = ("data", "traces")  # the keys of Jaeger's and Langfuse's trace arrays
_NEXT_DOCUMENT_PATTERN = re.compile(
    r'[\r\n](?=\{\s*"(?:resource_?(?:[sS]pans|[lL]ogs)|format|batches|data|trace|id)"'
    r'|\{"[^\r\n]*\}[ \t]*(?:[\r\n]|\Z))'
)
_INVALID_BYTE_PATTERN = re.compile(r"[\udc80-\udcff]")
_BLOCK_BYTES = 1 << 20
_NULL_FOR_NAN = json.JSONDecoder(parse_constant=lambda _: None)


class FileContents(msgspec.Struct):
    spans: list[Span] = []
    records: list[bytes] = []  # GenAI log records
    exports: list[dict[str, Any]] = []
    problems: list[str] = []  # parse errors, each of which affects only its own document


def stream_traces(file: BufferedReader) -> Iterator[FileContents]:
    """Yield the contents of each document in `file`, buffering only one document at a time."""
    try:
        yield from _parse_stream(_open_decompressed(file))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        yield FileContents(problems=[f"it is not valid gzip ({error})"])
    except UnicodeDecodeError as error:
        yield FileContents(problems=[f"it is not valid {error.encoding}; save the file as UTF-8"])


def _open_decompressed(file: BufferedReader) -> BufferedIOBase:
    if not file.peek(2).startswith(b"\x1f\x8b"):
        return file
    stream = gzip.GzipFile(fileobj=file)
    if file.seekable():
        # The checksum is at the end, and text from a corrupt file must not be imported.
        stream.seek(0, SEEK_END)
        stream.seek(0)
    return stream


def _parse_stream(stream: BufferedIOBase) -> Iterator[FileContents]:
    first_block = stream.read(_BLOCK_BYTES)
    # These are the tags of the first two fields of a request. JSON never has a raw 0x12.
    if first_block.startswith(b"\n") and b"\x12" in first_block:
        first_block += stream.read()
        if (contents := _from_protobuf(first_block)) is not None:
            yield contents
            return
    other_blocks = iter(partial(stream.read, _BLOCK_BYTES), b"")
    for line_count, chunk in iter_text_chunks(first_block, other_blocks):
        for document in iter_documents(chunk, _NULL_FOR_NAN, _NEXT_DOCUMENT_PATTERN):
            yield from _parse_document(document, line_count)


def _parse_document(document: Document, preceding_line_count: int) -> Iterator[FileContents]:
    source, line = document.source, preceding_line_count + document.line
    problem = document.error
    if not source.isascii() and (invalid := _INVALID_BYTE_PATTERN.search(source)):
        problem = "it is not UTF-8; save the file as UTF-8"
        line += 0 if document.error else source.count("\n", 0, invalid.start())
    if problem:
        yield FileContents(
            problems=[f"line {line}: {problem if source[0] in '{[' else _UNKNOWN_FORMAT_MESSAGE}"]
        )
        return
    for part in _split_document(document.value):
        contents = FileContents()
        try:
            _add_document(contents, part, f"line {line}")
        except (MalformedInput, msgspec.ValidationError) as error:
            contents.problems.append(f"line {line}: {str(error).rstrip('.')}")
        yield contents


def _from_protobuf(data: bytes) -> FileContents | None:
    rejections = protobuf.RejectionCounts()
    try:
        spans = list(protobuf.decode_request(data, rejections)) if data.startswith(b"\n") else []
    except MalformedInput:
        return None
    if rejections and not spans and (records := list(logs.filter_genai_records(data))):
        return FileContents(records=records)
    return (
        FileContents(spans, problems=_format_rejections(rejections))
        if spans or rejections
        else None
    )


def _split_document(document: Any) -> list[Any]:
    lists = [document.get(name) for name in _LIST_KEYS] if type(document) is dict else [document]
    return next((value for value in lists if type(value) is list), [document])


def _add_document(contents: FileContents, document: Any, location: str) -> None:
    if type(document) is not dict:
        raise MalformedInput(_UNKNOWN_FORMAT_MESSAGE)
    if "format" in document:
        contents.exports.append(_validate_export(document))
        return
    document, rejections = _replace_lone_surrogates(document), protobuf.RejectionCounts()
    traces, has_logs = otlp_json.find_traces(document), otlp_json.has_logs(document)
    if traces or has_logs:
        if traces:
            request = otlp_json.to_protobuf(traces, rejections, from_json.TRACES_LAYOUT)
            contents.spans += protobuf.decode_request(request, rejections)
        if has_logs:
            request = otlp_json.to_protobuf(document, rejections, from_json.LOGS_LAYOUT)
            contents.records += logs.filter_genai_records(request)
    elif phoenix.is_span(document):
        contents.spans += phoenix.read_spans(document, rejections)
    elif jaeger.is_trace(document):
        contents.spans += jaeger.read_spans(document, rejections)
    elif langfuse.is_download(document):
        contents.spans += langfuse.read_spans(document, rejections)
    elif "resourceMetrics" not in document:
        raise MalformedInput(_UNKNOWN_FORMAT_MESSAGE)
    contents.problems += [f"{location}: {problem}" for problem in _format_rejections(rejections)]


def _replace_lone_surrogates(document: Any) -> Any:
    """Replace lone surrogates in `document`. JavaScript can write them; protobuf rejects them."""
    try:
        msgspec.json.encode(document)
    except UnicodeEncodeError:
        return json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
    return document


class _ExportedConversation(msgspec.Struct):
    id: str
    agent_id: str


class _ExportDocument(msgspec.Struct):
    conversation: _ExportedConversation
    turns: list[dict[str, Any]]


def _validate_export(document: dict[str, Any]) -> dict[str, Any]:
    if document["format"] != EXPORT_FORMAT:
        raise MalformedInput(
            f"its format is {str(document['format'])[:40]}, and this turnlog reads {EXPORT_FORMAT}"
        )
    try:
        msgspec.convert(document, _ExportDocument)
    except msgspec.ValidationError as error:
        raise MalformedInput(str(error)) from error
    return document


def _format_rejections(rejections: protobuf.RejectionCounts) -> list[str]:
    return [f"{count} spans refused: {reason}" for reason, count in rejections.items()]
