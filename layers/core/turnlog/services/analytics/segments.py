"""Writes, merges and locates the Parquet files of segments."""

import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from turnlog.services.analytics.checksums import compute_checksum, read_chunks, verify_checksum
from turnlog.services.analytics.engine import IndexQueryError, SqlQuery
from turnlog.services.analytics.id_hashes import ID_COLUMNS, hash_ids, merge_id_hashes
from turnlog.services.analytics.manifest import DayManifest, FileKind, Segment, build_file_path
from turnlog.services.analytics.text_search import (
    build_bigrams_sql,
    build_hash_sql,
    build_words_sql,
)
from turnlog.services.analytics.turn_record import COLUMNS, INDEX_VERSION, TEXT_COLUMNS, TurnRecord
from turnlog.services.common.context import Context
from turnlog.storage.files import create_temporary_directory

_ROWS_PER_BLOCK = 2048  # a row group of the text file, and the minimum that a search reads
_MIN_ROWS_FOR_TERMS = 2 * _ROWS_PER_BLOCK
_TEXT_SIZE_PER_BLOCK = 8 << 20

_encode_lines = msgspec.json.Encoder().encode_lines


def create_query(context: Context) -> SqlQuery:
    return SqlQuery(context.deployment.files.get_scratch_directory(), context.tenant)


def fetch_verified_paths(
    context: Context,
    segments: Iterable[tuple[DayManifest, Segment]],
    kind: FileKind,
    *,
    use_cache: bool = True,
) -> list[Path]:
    """Return the local paths of the `kind` files of `segments`.

    Raise `IndexQueryError` if a file is missing or corrupt.
    """
    checksums = {
        build_file_path(context, day, s.name, kind): s.checksums[kind] for day, s in segments
    }
    paths = context.deployment.files.get_local_paths(list(checksums))
    for path, checksum in zip(paths, checksums.values(), strict=True):
        verify_checksum(path, checksum, use_cache=use_cache)
    return paths


def build_table_sql(
    context: Context,
    query: SqlQuery,
    segments: Iterable[tuple[DayManifest, Segment]],
    kind: FileKind,
) -> str:
    """Return a subquery over the `kind` files of `segments`."""
    columns = COLUMNS if kind == "turns" else ("record", "block", *TEXT_COLUMNS)
    return (
        f"(SELECT {', '.join(columns)} FROM "
        f"{query.read_parquet(fetch_verified_paths(context, segments, kind))})"
    )


def parse_write_time(file_name: str) -> int:
    return int(file_name.rpartition("/")[2].lstrip(".")[:10])


def write_segment(context: Context, day: DayManifest, records: Sequence[TurnRecord]) -> Segment:
    expiries = [record.values["expires_at"] for record in records]
    segment = Segment(
        _generate_segment_name(context),
        {},
        len(records),
        sum(record.text_size for record in records),
        min(expiries),
        max(expiries),
        {pricing_key for record in records for pricing_key in record.bases},
        any(record.values["is_paused"] for record in records),
        any(record.values["is_text_cut"] for record in records),
        version=INDEX_VERSION,
        id_hashes=hash_ids(record.values[name] for record in records for name in ID_COLUMNS),
        has_scores=any(record.values["score_values"] for record in records),
    )
    with create_temporary_directory(context.deployment.files) as directory:
        (directory / "new.jsonl").write_bytes(_encode_lines([record.values for record in records]))
        query = create_query(context)
        types = ", ".join(f"'{name}': '{kind}'" for name, kind in (COLUMNS | TEXT_COLUMNS).items())
        source = (
            f"read_json({query.bind(str(directory / 'new.jsonl'))}, columns = {{{types}}},"
            " format = 'newline_delimited', maximum_object_size = 16777216)"
        )
        _write_files(context, query, directory, day, segment, source, source)
    return segment


def merge_segments(context: Context, day: DayManifest, merged: Sequence[Segment]) -> Segment | None:
    """Write the live records of `merged` as one segment. Return None if there are none."""
    query, located = create_query(context), [(day, segment) for segment in merged]
    dead = query.bind_list((record for segment in merged for record in segment.dead), "BIGINT")
    turns_sql = f"""(
        FROM {build_table_sql(context, query, located, "turns")}
        WHERE expires_at > {query.bind(context.store.now())}
            AND record NOT IN (SELECT unnest({dead})))"""
    ((row_count, first_expiry, last_expiry, has_paused),) = query.run(
        f"SELECT count(*), min(expires_at), max(expires_at), bool_or(is_paused) FROM {turns_sql}"
    )
    if not row_count:
        return None
    text_size = (
        sum(source.text_size for source in merged)
        * row_count
        // sum(source.rows for source in merged)
    )
    pricing_keys = {pricing_key for source in merged for pricing_key in source.bases}
    segment = Segment(
        _generate_segment_name(context),
        {},
        row_count,
        text_size,
        first_expiry,
        last_expiry,
        pricing_keys,
        has_paused,
        any(source.has_cut_text for source in merged),
        version=INDEX_VERSION,
        id_hashes=merge_id_hashes([source.id_hashes for source in merged]),
        has_scores=any(source.has_scores for source in merged),
    )
    text_sql = f"""(
        FROM {build_table_sql(context, query, located, "text")}
        WHERE record IN (SELECT record FROM {turns_sql}))"""
    with create_temporary_directory(context.deployment.files) as directory:
        _write_files(context, query, directory, day, segment, turns_sql, text_sql)
    return segment


def is_intact(context: Context, day: DayManifest, segment: Segment) -> bool:
    try:
        return segment.is_readable and all(
            fetch_verified_paths(context, [(day, segment)], kind, use_cache=False)
            for kind in segment.checksums
        )
    except IndexQueryError:
        return False


def delete_segments(context: Context, day: DayManifest, segments: Iterable[Segment]) -> None:
    names = [
        build_file_path(context, day, segment.name, kind)
        for segment in segments
        for kind in segment.checksums
    ]
    context.deployment.files.delete(names)


def _generate_segment_name(context: Context) -> str:
    return f"{int(context.store.now()):010d}-{secrets.token_hex(6)}"


def _write_files(
    context: Context,
    query: SqlQuery,
    directory: Path,
    day: DayManifest,
    segment: Segment,
    turns_sql: str,
    text_sql: str,
) -> None:
    def write_file(kind: FileKind, select: str, options: str = "") -> None:
        path = directory / f"{kind}.parquet"
        query.run(
            f"COPY ({select}) TO {query.bind(str(path))}"
            f" (FORMAT parquet, COMPRESSION zstd{options})"
        )
        segment.checksums[kind] = compute_checksum(path)
        context.deployment.files.write(
            build_file_path(context, day, segment.name, kind), read_chunks(path)
        )

    # Block numbers are unique across segments, so a single block list can filter every file.
    first_block = secrets.randbits(46) << 16
    # Athena reads the `turns` files, so they contain no text, however small the segment is.
    write_file("turns", f"SELECT {', '.join(COLUMNS)} FROM {turns_sql}")
    write_file(
        "text",
        f"""SELECT record, {first_block} + (row_number() OVER () - 1) // {_ROWS_PER_BLOCK} AS block,
            {", ".join(TEXT_COLUMNS)} FROM {text_sql}""",
        f", ROW_GROUP_SIZE {_ROWS_PER_BLOCK}",
    )
    if segment.rows < _MIN_ROWS_FOR_TERMS and segment.text_size < 2 * _TEXT_SIZE_PER_BLOCK:
        return
    # An inverted index from words and bigrams to blocks, built block by block to bound memory.
    all_fields_sql = f"concat_ws(chr(10), {', '.join(TEXT_COLUMNS)})"
    for block in range(first_block, first_block + -(-segment.rows // _ROWS_PER_BLOCK)):
        query.run(f"""
            COPY (
                SELECT DISTINCT {build_hash_sql("term")} AS term, {block} AS block FROM (
                    SELECT DISTINCT unnest(words || {build_bigrams_sql("words")}) AS term FROM (
                        SELECT {build_words_sql("line")} AS words FROM (
                            SELECT DISTINCT unnest(string_split({all_fields_sql}, chr(10))) AS line
                            FROM {query.read_parquet([directory / "text.parquet"])}
                                WHERE block = {block})))
            ) TO {query.bind(str(directory / f"block-{block}.parquet"))} (FORMAT parquet)""")
    write_file(
        "terms",
        f"FROM {query.read_parquet(directory.glob('block-*'))} ORDER BY term",
        ", ROW_GROUP_SIZE 32768, PARQUET_VERSION v2",
    )
