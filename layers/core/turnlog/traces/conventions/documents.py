"""Parses retrieval hits, whose metadata keys are application-defined."""

import re
from collections import Counter
from functools import lru_cache
from typing import Any

from turnlog.traces.conventions.messages import unwrap_text_blocks
from turnlog.traces.conventions.reprs import from_repr
from turnlog.traces.conventions.truncated_json import parse_truncated_json
from turnlog.traces.json_values import as_count, as_name, as_number, as_text, parse_structured
from turnlog.traces.models import Retrieval

# The possible keys of each field of a hit, in order of precedence.
_KEY_ALIASES = {
    "name": "documentName document_name file_name filename fileName source title name doc_name"
    " file_path path url uri",
    "id": "documentId document_id doc_id docId ref_doc_id file_id id",
    "chunk": "chunkIndex chunk_index chunk chunk_number chunk_idx segment_position split_id",
    "chunk_id": "chunkId chunk_id segment_id",
    "score": "score relevance_score relevanceScore similarity similarity_score _score",
    "text": "content page_content pageContent text contentPreview document snippet",
}
_FIELD_BY_KEY = {
    key: field_name for field_name, keys in _KEY_ALIASES.items() for key in keys.split()
}
_DOCUMENT_KEYS = frozenset(_FIELD_BY_KEY)
# The keys under which a retriever's response may have its list of hits.
_LIST_KEYS = (
    *("documents", "results", "result", "retrievalResults", "records", "hits", "matches", "docs"),
    *("chunks", "nodes", "source_nodes", "source_documents", "items", "data", "output"),
)
_INTEGER_PATTERN = re.compile(r"[0-9]+(\.0)?")


@lru_cache(maxsize=256)
def _sort_by_ascending_precedence(keys: frozenset[str]) -> list[tuple[str, str]]:
    return [(key, field_name) for key, field_name in reversed(_FIELD_BY_KEY.items()) if key in keys]


def parse_chunk_index(value: Any) -> int | None:
    """Return `value` as an index, or None for an id that parses as a number, such as `12e4`."""
    return None if type(value) is str and not _INTEGER_PATTERN.fullmatch(value) else as_count(value)


def parse_document_list(value: Any) -> Any:
    """Extract the document list from `value`, which may be JSON, truncated JSON or a repr."""
    value = parse_structured(value)
    if type(value) is str:
        value = parse_truncated_json(value) or from_repr(value)
    if type(value) is dict:
        value = next((value[key] for key in _LIST_KEYS if type(value.get(key)) is list), None)
    if type(value) is not list:
        return value
    return [_parse_document(item) if type(item) is str else item for item in value if item != {}]


def _parse_document(text: str) -> Any:
    parsed = from_repr(parse_structured(text))
    return parsed if type(parsed) is dict else text


def resolve_ranking(ranking: list[Any], candidates: Any) -> list[Any]:
    """Resolve the indexes in `ranking` to `candidates`.

    Cohere and the Vercel AI SDK return indexes.
    """
    if type(candidates) is not list:
        return ranking
    kept = []
    for entry in ranking:
        index = as_count(entry.get("index")) if type(entry) is dict else None
        if index is None or index >= len(candidates):
            return ranking
        document = candidates[index]
        score = entry.get("relevance_score", entry.get("relevanceScore", entry.get("score")))
        kept.append(
            {**(document if type(document) is dict else {"text": document}), "score": score}
        )
    return kept


def list_dropped_hits(candidates: list[Retrieval], kept: list[Retrieval]) -> list[Retrieval]:
    remaining_counts = Counter((hit.document_id, hit.chunk, hit.content) for hit in kept)
    dropped_hits = []
    for hit in candidates:
        remaining_counts[key := (hit.document_id, hit.chunk, hit.content)] -= 1
        if remaining_counts[key] < 0:
            dropped_hits.append(hit)
    return dropped_hits


def read_hit(raw: Any, source: str | None) -> Retrieval:
    if type(raw) is not dict:
        return Retrieval(source, None, None, None, as_text(raw), None, {})
    if type(raw.get("kwargs")) is dict:  # a LangChain Document, serialised
        raw = raw["kwargs"]
    elif "document.content" in raw or "document.id" in raw:
        raw = {key.removeprefix("document."): value for key, value in raw.items()}
    elif type(inner := raw.get("document") or raw.get("node") or raw.get("segment")) is dict:
        raw = {**raw, "document": None, **inner}
    metadata = parse_structured(raw.get("metadata") or raw.get("meta") or raw.get("attributes"))
    if type(metadata) is not dict:
        metadata = {}
    fields = {**metadata, **raw}
    if "documentName" in raw:  # the API's own shape, in which `source` is the store
        source = as_name(fields.pop("source", None)) or source
    values = {
        field_name: value
        for key, field_name in _sort_by_ascending_precedence(_DOCUMENT_KEYS.intersection(fields))
        if (value := fields[key]) is not None
    }
    text = unwrap_text_blocks(values.get("text"))
    index = parse_chunk_index(values.get("chunk", values.get("chunk_id")))
    chunk_id = as_name(values.get("chunk_id", values.get("chunk") if index is None else None))
    return Retrieval(
        source,
        as_number(values.get("score")),
        as_name(values.get("name")),
        index,
        None if text is None else as_text(text),
        as_name(values.get("id")),
        metadata,
        as_number(fields.get("distance")),
        as_name(raw.get("url") or raw.get("uri")),
        chunk_id=None if index is not None and chunk_id == str(index) else chunk_id,
    )
