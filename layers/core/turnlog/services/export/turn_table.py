"""Exports the turns that match filters as one scrubbed table, oldest first."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import batched
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from turnlog.batching import batch_by_size, coalesce_chunks
from turnlog.errors import NotFound
from turnlog.guardrails import Scrubber
from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.score_sql import merge_score_values
from turnlog.services.analytics.segments import create_query
from turnlog.services.analytics.turn_query import TurnSelection, query_index
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.export.csv_lines import iter_csv_lines
from turnlog.services.export.download import Download
from turnlog.services.redaction.scores import scrub_score_values
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.redaction.turns import build_scrubbed_turn
from turnlog.services.turn_store.conversation_reader import (
    ConversationReader,
    find_conversation,
    load_agent_settings,
)
from turnlog.services.turn_store.reader import iter_loaded_turns, load_turns
from turnlog.storage.files import create_temporary_directory
from turnlog.traces.models import AgentSettings, Row

TableFormat = Literal["parquet", "csv", "jsonl"]
Record = dict[str, Any]

_MAX_TURNS_PER_READ = 100
_CONVERSATION_CACHE_SIZE = 256
_MAX_BYTES_PER_PART = 4 << 20
_SQL_TYPES: dict[object, str] = {
    **dict.fromkeys((int, int | None), "BIGINT"),
    **dict.fromkeys((float, float | None), "DOUBLE"),
    bool: "BOOLEAN",
    list[str]: "VARCHAR[]",
}
_ROW_COLUMNS = {
    field.name: _SQL_TYPES.get(field.type, "VARCHAR") for field in msgspec.structs.fields(Row)
}
_EXPORT_COLUMNS = {
    **_ROW_COLUMNS,
    "created_at": "TIMESTAMPTZ",
    **dict.fromkeys(("findings", "tools", "documents"), "VARCHAR[]"),
    "score_values": "VARCHAR",  # JSON, like `metadata`
}

_encode = msgspec.json.Encoder().encode


class _SelectedTurn(Struct):
    trace_id: str
    findings: list[str]
    score_values: dict[str, float | None]
    score_labels: dict[str, str]


class _CachedConversation(Struct):
    reader: ConversationReader
    scrubber: Scrubber
    indexes: dict[str, int]  # by a row's sort key


def export_turns(
    context: Context, agent_id: str, filters: Filters, export_format: TableFormat
) -> tuple[Download, int]:
    """Return a download of the turns that match `filters`, and the count of unindexed turns."""
    media_type, write = _WRITER_BY_FORMAT[export_format]
    # Run the query before the response starts, so that a failure returns an error status.
    with ExitStack() as stack:
        selection_path = (
            stack.enter_context(create_temporary_directory(context.deployment.files))
            / "turns.jsonl"
        )
        _, pending_count = query_index(
            context, agent_id, filters, partial(_list_turns, selection_path)
        )
        cleanup = stack.pop_all()

    def iter_chunks() -> Iterator[bytes]:
        with cleanup, selection_path.open("rb") as lines:
            selected_turns = (msgspec.json.decode(line, type=_SelectedTurn) for line in lines)
            yield from write(
                context, selection_path.parent, _iter_records(context, agent_id, selected_turns)
            )

    name = Download.from_title(f"{agent_id}-turns", export_format, media_type, []).name
    return Download(name, media_type, iter_chunks()), pending_count


def _list_turns(path: Path, selection: TurnSelection) -> None:
    selection.query.run(f"""
        COPY (
            SELECT trace_id, {selection.resolve_dimension("finding")[0]} AS findings,
                score_values, score_labels
            FROM {selection.turns_sql} ORDER BY start_ns, trace_id
        ) TO {selection.query.bind(str(path))} (FORMAT json)""")


def _iter_records(
    context: Context, agent_id: str, selected_turns: Iterator[_SelectedTurn]
) -> Iterator[Record]:
    """Yield the current data of `selected_turns`, skipping those deleted since the query."""
    settings = load_agent_settings(context, agent_id)
    get_conversation = lru_cache(_CONVERSATION_CACHE_SIZE)(
        partial(_load_conversation, context, settings)
    )
    for group in batched(selected_turns, _MAX_TURNS_PER_READ, strict=False):
        batch = {bytes.fromhex(selected.trace_id): selected for selected in group}
        for stored in iter_loaded_turns(context, load_turns(context, list(batch))):
            location, selected_turn = stored.manifest.row_location, batch[stored.trace_id]
            if not location or not storage_keys.is_row(location.sort_key):
                continue
            try:
                cached = get_conversation(location.conversation_id)
                index = cached.indexes.get(location.sort_key)
                if index is None:
                    index = cached.reader.get_turn_index(location.sort_key)
                turn = build_scrubbed_turn(cached.reader, stored, index, cached.scrubber)
            except NotFound:
                continue
            titles = (hit.document_name or hit.document_id for hit in turn.retrievals)
            score_values = merge_score_values(
                selected_turn.score_values, selected_turn.score_labels
            )
            yield {name: getattr(turn, name) for name in _ROW_COLUMNS} | {
                "findings": selected_turn.findings,
                "tools": list(dict.fromkeys(call.tool for call in turn.tool_calls)),
                "documents": list(dict.fromkeys(filter(None, titles))),
                "score_values": scrub_score_values(score_values, cached.scrubber),
            }


def _load_conversation(
    context: Context, settings: AgentSettings, conversation_id: str
) -> _CachedConversation:
    conversation = find_conversation(context, conversation_id)
    reader = ConversationReader(context, conversation, settings)
    # Precompute the indexes: counting rows for each turn would be quadratic.
    key_range = storage_keys.get_rows_range(context.tenant, conversation_id)
    sort_keys = (
        [sort_key for sort_key, _ in context.store.iter_range(key_range)]
        if conversation.turns_ever > 1
        else []
    )
    indexes = {
        sort_key: index
        for index, sort_key in enumerate(sort_keys, reader.get_first_index(len(sort_keys)))
    }
    return _CachedConversation(reader, load_conversation_scrubber(context, conversation), indexes)


def _write_jsonl(context: Context, directory: Path, records: Iterable[Record]) -> Iterator[bytes]:
    return coalesce_chunks(_encode(record) + b"\n" for record in records)


def _write_csv(context: Context, directory: Path, records: Iterable[Record]) -> Iterator[bytes]:
    def format_cell(value: object) -> object:
        return _encode(value).decode() if isinstance(value, list | dict) else value

    cells = ((format_cell(record[name]) for name in _EXPORT_COLUMNS) for record in records)
    return coalesce_chunks(map(str.encode, iter_csv_lines(list(_EXPORT_COLUMNS), cells)))


def _write_parquet(context: Context, directory: Path, records: Iterable[Record]) -> Iterator[bytes]:
    """Yield `records` as a Parquet file.

    DuckDB cannot append to a file, so compressed parts are written to `directory` and then merged.
    """
    query, part_path, output_path = (
        create_query(context),
        directory / "part.jsonl",
        directory / "whole.parquet",
    )
    types = ", ".join(f"'{name}': '{sql_type}'" for name, sql_type in _EXPORT_COLUMNS.items())
    parts: list[Path] = []

    def add_part(encoded: list[bytes]) -> None:
        part_path.write_bytes(b"".join(encoded))
        parts.append(directory / f"{len(parts)}.parquet")
        query.run(f"""
            COPY (FROM read_json(
                {query.bind(str(part_path))}, columns = {{{types}}}, format = 'newline_delimited',
                maximum_object_size = {max(map(len, [*encoded, b""])) + (1 << 20)}
            )) TO {query.bind(str(parts[-1]))} (FORMAT parquet, COMPRESSION zstd)""")

    for encoded in batch_by_size(
        (_encode(record) + b"\n" for record in records), len, _MAX_BYTES_PER_PART
    ):
        add_part(encoded)
        yield b""  # lets the server detect a disconnect or a timeout
    if not parts:
        add_part([])
    query.run(f"""
        COPY (FROM {query.read_parquet(parts)}) TO {query.bind(str(output_path))}
        (FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 2048)""")
    with output_path.open("rb") as file:
        yield from iter(partial(file.read, 1 << 20), b"")


_WRITER_BY_FORMAT: dict[
    TableFormat, tuple[str, Callable[[Context, Path, Iterable[Record]], Iterator[bytes]]]
] = {
    "parquet": ("application/vnd.apache.parquet", _write_parquet),
    "csv": ("text/csv; charset=utf-8", _write_csv),
    "jsonl": ("application/x-ndjson", _write_jsonl),
}
