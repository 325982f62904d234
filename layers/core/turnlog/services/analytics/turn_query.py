"""Builds SQL that selects an agent's filtered turns from the index files."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, groupby

from turnlog.errors import InvalidInputError, Unavailable
from turnlog.services.analytics import outlier_queries, repair, score_sql
from turnlog.services.analytics.engine import IndexQueryError, SqlQuery
from turnlog.services.analytics.filters import METADATA_PREFIX as METADATA_PREFIX
from turnlog.services.analytics.filters import Filters, parse_score_name
from turnlog.services.analytics.manifest import DayManifest, Segment, load_day_manifests
from turnlog.services.analytics.outlier_queries import OUTLIER_KINDS
from turnlog.services.analytics.prices import PriceExpressions
from turnlog.services.analytics.problem_turns import load_problem_scope
from turnlog.services.analytics.segments import build_table_sql, create_query, fetch_verified_paths
from turnlog.services.analytics.text_search import SearchPhrase
from turnlog.services.analytics.turn_record import (
    COLUMNS,
    MAX_TIMESTAMP_NS,
    TEXT_COLUMNS,
    TEXT_FIELDS,
    hash_to_key,
)
from turnlog.services.backfill.job import count_remaining_conversations
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.findings.baselines import StoredBaselines, hash_prices, load_baselines
from turnlog.services.turn_store.agent_index import find_unseen_rows
from turnlog.services.turn_store.conversation_reader import load_agent_settings
from turnlog.services.turn_store.records import Conversation, StoredRow
from turnlog.storage.store import unpack
from turnlog.storage.table import Entry
from turnlog.traces.conventions.documents import parse_chunk_index

# The SQL expressions of the single-valued and the list-valued dimensions of a turn.
SCALAR_DIMENSIONS = {
    "user": "user_id",
    "release": "release",
    "environment": "environment",
    "prompt_version": "prompt_version",
    "status": "status",
    "feedback": "feedback",
    "verdict": "verdict",
}
LIST_DIMENSIONS = {
    "model": "list_transform(models, lambda item: item.name)",
    "tool": "list_transform(tools, lambda item: item.name)",
    "document": "documents",
    "tag": "tags",
    "finding": "own_findings",
    "score": "map_keys(score_values)",
}

_INDEXER_TIMEOUT_SECONDS = 5
_MAX_ATTEMPTS = 4
_PENDING_SAMPLE_SIZE = 200
_MAX_BLOCKS_IN_FILTER = 100
_BASELINE_SAMPLE_SIZE = 50_000


def query_index[T](
    context: Context,
    agent_id: str,
    filters: Filters,
    run_query: Callable[[TurnSelection], T],
    *,
    wait: bool = True,
    estimate_pending: bool = True,
) -> tuple[T, int]:
    """Return the result of `run_query`, and the number of acknowledged turns not yet indexed.

    If the change feed cannot count those turns and `estimate_pending` is true, the number is
    estimated by sampling, at the cost of many reads.
    """

    def run(days: list[DayManifest], feed_count: int | None, job_count: int) -> tuple[T, int]:
        selection = TurnSelection(context, agent_id, days, filters)
        result = run_query(selection)
        if feed_count is None:
            feed_count = selection.estimate_pending_count() if estimate_pending else 0
        return result, job_count + feed_count

    return query_with_repair(context, [agent_id], run, wait=wait)


def query_with_repair[T](
    context: Context,
    agent_ids: Sequence[str],
    run: Callable[[list[DayManifest], int | None, int], T],
    *,
    wait: bool = True,
) -> T:
    """Return the result of `run` on the manifests of `agent_ids`, retrying after index repair.

    `run` also receives the two counts that `_wait_for_indexer` returns.
    """
    deadline = time.monotonic() + (_INDEXER_TIMEOUT_SECONDS if wait else 0)
    for attempts_left in reversed(range(_MAX_ATTEMPTS)):
        feed_count, job_count = _wait_for_indexer(context, agent_ids, deadline)
        days = list(
            chain(*context.store.table.map_reads(partial(load_day_manifests, context), agent_ids))
        )
        try:
            return run(days, feed_count, job_count)
        except IndexQueryError:
            if not attempts_left:
                raise
            repair.repair_index(context, days)
    raise AssertionError


def _wait_for_indexer(
    context: Context, agent_ids: Sequence[str], deadline: float
) -> tuple[int | None, int]:
    """Wait for indexing until `deadline`, and return the counts of turns that are still pending.

    The first count is for the change feed (None if unknown), and the second is for jobs.
    """
    feed = context.deployment.feed
    keys = [storage_keys.get_index_rebuild_key(context.tenant, agent_id) for agent_id in agent_ids]
    while True:
        rebuilds = context.store.get_many(keys, repair.RebuildCheckpoint).values()
        job_count = count_remaining_conversations(context) + sum(
            max(1, checkpoint.remaining) for checkpoint in rebuilds
        )
        feed_count = feed.drain_changes(context.tenant, deadline - time.monotonic())
        if not job_count or not feed.has_worker or time.monotonic() >= deadline:
            return feed_count, job_count
        time.sleep(0.05)


class TurnSelection:
    """An agent's filtered turns. `turns_sql` adds `status`, `cents` and `unpriced` columns."""

    def __init__(
        self,
        context: Context,
        agent_id: str,
        days: list[DayManifest],
        filters: Filters,
        query: SqlQuery | None = None,
    ) -> None:
        self.context, self.agent_id, self.filters = context, agent_id, filters
        self.query, self._now = query or create_query(context), context.store.now()
        self._all_segments = [(day, segment) for day in days for segment in day.segments]
        if not all(segment.is_readable for _, segment in self._all_segments):
            raise IndexQueryError("An older version wrote the index.")
        first_day = storage_keys.format_day(filters.since_ns or 0)
        last_day = storage_keys.format_day(
            MAX_TIMESTAMP_NS if filters.until_ns is None else filters.until_ns
        )
        self.segments = [
            (day, segment)
            for day, segment in self._all_segments
            if first_day <= day.day <= last_day and day.max_end_ns >= (filters.ended_since_ns or 0)
        ]
        pricing_keys = {
            pricing_key for _, segment in self._all_segments for pricing_key in segment.bases
        }
        self._settings = load_agent_settings(context, agent_id)
        self.prices = PriceExpressions(self.query, self._settings, pricing_keys)
        self.phrase = SearchPhrase(filters.text) if filters.text else None
        self._candidates: tuple[list[int], set[str]] | None = None

    @cached_property
    def turns_sql(self) -> str:
        conditions = " AND ".join(["true", *self._build_conditions()])
        return f"(FROM {self.build_unfiltered_sql()} WHERE {conditions})"

    def build_unfiltered_sql(self, starts_ns: Sequence[int] | None = None) -> str:
        """Return SQL for all turns on the days of `starts_ns`, or else on the filters' days."""
        return self._build_rows_sql(self._select_segments(starts_ns))

    def build_findings_sql(
        self,
        kinds: Collection[str] = OUTLIER_KINDS,
        conversation_ids: Collection[str] | None = None,
    ) -> str:
        """Return SQL for a turn's list of findings, with outlier findings restricted to `kinds`."""
        query, outlier_kinds = self.query, [kind for kind in OUTLIER_KINDS if kind in kinds]
        if not outlier_kinds or not self.segments:
            return "own_findings"
        # A conversation may extend beyond the selected days.
        turns_sql = (
            self._build_rows_sql(self._all_segments)
            if conversation_ids is None
            else self._build_conversations_sql(conversation_ids)
        )
        row_count = (
            sum(segment.live_rows for _, segment in self._all_segments)
            if conversation_ids is None
            else 0
        )
        outliers = outlier_queries.find_outliers(
            query, turns_sql, row_count, outlier_kinds, self.get_baselines().likenesses
        )
        added = (
            f"if(record IN (SELECT unnest({query.bind_list(records, 'BIGINT')})), ['{kind}'], [])"
            for kind, records in outliers.items()
        )
        return f"({' || '.join(['own_findings', *added])})"

    def _build_conversations_sql(self, conversation_ids: Collection[str]) -> str:
        """Return SQL for all turns of `conversation_ids`, reading only their days' files."""
        context = self.context
        conversation_keys = [
            storage_keys.get_conversation_key(context.tenant, name) for name in conversation_ids
        ]
        periods = {
            tuple(
                storage_keys.format_day(storage_keys.parse_start_ns(sort_key))
                for sort_key in (conversation.first_sort, conversation.last_sort)
            )
            for conversation in context.store.get_many(conversation_keys, Conversation).values()
            if conversation.first_sort and conversation.last_sort
        }
        segments = [
            (day, segment)
            for day, segment in self._all_segments
            if any(first <= day.day <= last for first, last in periods)
        ]
        keys = self.query.bind_list(map(hash_to_key, conversation_ids), "BIGINT")
        return (
            f"(FROM {self._build_rows_sql(segments)} WHERE "
            f"conversation_key IN (SELECT unnest({keys})))"
        )

    def get_baselines(self) -> StoredBaselines:
        """Return the agent's baselines, recomputed from its latest turns if they are stale."""
        context, stored = self.context, load_baselines(self.context, self.agent_id)
        total = sum(segment.live_rows for _, segment in self._all_segments)
        if not stored.is_stale(total, self._settings, self._now):
            return stored
        latest, row_count = list[tuple[DayManifest, Segment]](), 0
        for _, day_segments in groupby(reversed(self._all_segments), lambda pair: pair[0].day):
            if row_count < _BASELINE_SAMPLE_SIZE:
                latest += day_segments
                row_count = sum(segment.live_rows for _, segment in latest)
        sample = (
            f"(FROM {self._build_rows_sql(latest)} WHERE turn_key "
            f"% {row_count // _BASELINE_SAMPLE_SIZE or 1} = 0)"
        )
        cohorts = outlier_queries.compute_cohort_baselines(self.query, sample)
        baselines = StoredBaselines(cohorts, total, hash_prices(self._settings), self._now)
        key = storage_keys.get_index_baselines_key(context.tenant, self.agent_id)
        with suppress(Unavailable):  # on a full disk, each query recomputes them
            context.store.transact(
                lambda txn: txn.put(key, baselines, context.get_retention_expiry())
            )
        return baselines

    def _build_rows_sql(self, segments: list[tuple[DayManifest, Segment]]) -> str:
        return f"""(
            SELECT *, {self._build_status_sql()} AS status,
                coalesce(settled_cost_cents, {self.prices.build_cents_sql()}) AS cents,
                settled_cost_cents IS NULL AND {self.prices.build_is_unpriced_sql()} AS unpriced
            FROM {self._build_live_sql(segments)})"""

    @property
    def has_scores(self) -> bool:
        """Whether any turn on the selected days may have a score."""
        return any(segment.has_scores for _, segment in self.segments)

    def count_truncated_turns(self) -> int:
        if not any(segment.has_cut_text for _, segment in self.segments):
            return 0
        return int(
            self.query.run(f"SELECT count(*) FROM {self.build_unfiltered_sql()} WHERE is_text_cut")[
                0
            ][0]
        )

    def _select_segments(
        self, starts_ns: Sequence[int] | None
    ) -> list[tuple[DayManifest, Segment]]:
        if starts_ns is None:
            return self.segments
        days = set(map(storage_keys.format_day, starts_ns))
        return [(day, segment) for day, segment in self.segments if day.day in days]

    def resolve_dimension(
        self, name: str, required_values: Collection[str] = ()
    ) -> tuple[str, bool]:
        """Return the SQL expression for the dimension `name`, and whether it is list-valued.

        If `required_values` is not empty, the expression may omit other values.
        """
        if name == "finding":
            kinds = required_values or OUTLIER_KINDS
            is_narrow = self.filters.id and any(kind in OUTLIER_KINDS for kind in kinds)
            return self.build_findings_sql(
                kinds, self._conversations_with_id if is_narrow else None
            ), True
        if name.startswith(METADATA_PREFIX) and name != METADATA_PREFIX:
            return f"metadata[{self.query.bind(name.removeprefix(METADATA_PREFIX))}]", False
        if score_name := parse_score_name(name):
            return score_sql.build_dimension_sql(self.query, score_name), False
        if name in SCALAR_DIMENSIONS or name in LIST_DIMENSIONS:
            return SCALAR_DIMENSIONS.get(name) or LIST_DIMENSIONS[name], name in LIST_DIMENSIONS
        valid_names = ", ".join([*SCALAR_DIMENSIONS, *LIST_DIMENSIONS, "meta.KEY", "score.NAME"])
        raise InvalidInputError(f"{name[:100]} is not a dimension. They are {valid_names}.")

    @cached_property
    def _conversations_with_id(self) -> list[str]:
        """The ids of conversations that match `filters.id`, which limit the scan for findings."""
        rows = self.query.run(
            f"SELECT DISTINCT conversation_id FROM "
            f"{self.build_unfiltered_sql()} WHERE {self._build_id_sql()}"
        )
        return [conversation_id for (conversation_id,) in rows]

    def _build_id_sql(self) -> str:
        return f"{self.query.bind(self.filters.id)} IN (id, trace_id, conversation_id, user_id)"

    def build_text_sql(self, starts_ns: Sequence[int] | None = None) -> str:
        """Return SQL for the text of a superset of the turns that contain the phrase."""
        query, context, segments = self.query, self.context, self._select_segments(starts_ns)
        has_terms = bool(self.phrase and self.phrase.terms)
        scanned = [
            (day, segment)
            for day, segment in segments
            if not (has_terms and "terms" in segment.checksums)
        ]
        sources = [f"FROM {build_table_sql(context, query, scanned, 'text')}"] if scanned else []
        if len(scanned) < len(segments):
            blocks, names = self._candidates = self._candidates or self._find_candidate_blocks()
            if candidates := [(day, segment) for day, segment in segments if segment.name in names]:
                block_list = ", ".join(map(str, blocks))
                block_filter = (
                    f"WHERE block IN ({block_list})" if len(blocks) <= _MAX_BLOCKS_IN_FILTER else ""
                )
                sources.append(
                    f"FROM {build_table_sql(context, query, candidates, 'text')} {block_filter}"
                )
        return f"({' UNION ALL '.join(sources or [_EMPTY_TEXT_SQL])})"

    def _find_candidate_blocks(self) -> tuple[list[int], set[str]]:
        """Return the blocks that contain every term of the phrase, and their segments' names."""
        terms = self.phrase.terms if self.phrase else set()
        indexed = [(day, segment) for day, segment in self.segments if "terms" in segment.checksums]
        rows = self.query.run(f"""
            SELECT block, parse_filename(any_value(filename), true)
            FROM {self.query.read_parquet(fetch_verified_paths(self.context, indexed, "terms"))}
            WHERE term IN ({", ".join(map(str, terms))})
            GROUP BY block HAVING count(*) = {len(terms)}""")
        return [block for block, _ in rows], {name for _, name in rows}

    def estimate_pending_count(self) -> int:
        """Estimate the number of unindexed turns by sampling the newest rows.

        This is the fallback if the change feed cannot count pending turns.
        """
        return len(
            find_unseen_rows(
                self.context, self.agent_id, _PENDING_SAMPLE_SIZE, self._find_unindexed_rows
            )
        )

    def _find_unindexed_rows(self, rows: list[Entry]) -> list[str]:
        newest = {sort_key: unpack(data, StoredRow).idle_since for sort_key, data in rows}
        if not newest:
            return []
        first = storage_keys.format_day(storage_keys.parse_start_ns(min(newest)))
        query, recent = self.query, [pair for pair in self._all_segments if pair[0].day >= first]
        trace_ids = query.bind_list((sort_key[-32:] for sort_key in newest), "VARCHAR")
        read_at = dict(
            query.run(f"""
            SELECT trace_id, read_at FROM {self._build_live_sql(recent)}
            WHERE trace_id IN (SELECT unnest({trace_ids}))""")
        )
        return [
            sort_key
            for sort_key, updated_at in newest.items()
            if read_at.get(sort_key[-32:], -1) < updated_at
        ]

    def _build_live_sql(self, segments: list[tuple[DayManifest, Segment]]) -> str:
        if not segments:
            return _EMPTY_TURNS_SQL
        condition = build_live_condition(self.context, self.query, segments, self._now)
        return (
            f"(FROM {build_table_sql(self.context, self.query, segments, 'turns')} "
            f"WHERE {condition})"
        )

    def _build_status_sql(self) -> str:
        status = (
            f"if(later_status_from <= {self.query.bind(self._now)}, later_status, first_status)"
        )
        if not any(segment.has_paused for _, segment in self.segments):
            return status
        # A framework's interrupt lasts until the conversation's next turn.
        live = self._build_live_sql(self._all_segments)
        waiting = f"""
            SELECT arg_max(record, start_ns) FROM {live}
            WHERE conversation_key IN (SELECT conversation_key FROM {live} WHERE is_paused)
            GROUP BY conversation_key"""
        return f"if(is_paused AND record IN ({waiting}), 'awaiting_approval', {status})"

    def _build_conditions(self) -> list[str]:
        filters, bind = self.filters, self.query.bind
        values_by_dimension: dict[str, list[str]] = {
            name: getattr(filters, name)
            for name in (*SCALAR_DIMENSIONS, *LIST_DIMENSIONS)
            if name not in ("document", "verdict")
        } | {METADATA_PREFIX + name: values for name, values in filters.metadata.items()}
        conditions = score_sql.build_score_conditions(self.query, filters)
        if filters.verdict:
            verdicts = ", ".join(map(bind, filters.verdict))
            conditions.append(f"coalesce(verdict, 'none') IN ({verdicts})")
        for name, values in values_by_dimension.items():
            if values:
                (sql, is_list), bound_values = (
                    self.resolve_dimension(name, values),
                    ", ".join(map(bind, values)),
                )
                conditions.append(
                    f"list_has_any({sql}, [{bound_values}])"
                    if is_list
                    else f"{sql} IN ({bound_values})"
                )
        if filters.failed_tool:
            names = ", ".join(map(bind, filters.failed_tool))
            is_match = f"tool.errors > 0 AND list_contains([{names}], tool.name)"
            conditions.append(f"len(list_filter(tools, lambda tool: {is_match})) > 0")
        conditions += map(self._build_missing_sql, filters.missing)
        for comparison, limit in (
            ("start_ns >=", _clamp_time(filters.since_ns)),
            ("start_ns <", _clamp_time(filters.until_ns)),
            ("end_ns >=", _clamp_time(filters.ended_since_ns)),
            ("end_ns <", _clamp_time(filters.ended_until_ns)),
            ("cents >=", filters.min_cost_cents),
            ("latency_ms >=", filters.min_latency_ms),
            ("tool_error_count >=", filters.min_tool_errors),
            ("is_what_if =", filters.what_if),
        ):
            if limit is not None:
                conditions.append(f"{comparison} {bind(limit)}")
        if filters.problem:
            scope = load_problem_scope(self.context, self.agent_id, filters.problem)
            conditions.append(scope.build_sql(self.query, self.resolve_dimension))
        if filters.id:
            conditions.append(self._build_id_sql())
        return conditions + self._build_hit_conditions() + self._build_text_conditions()

    def _build_missing_sql(self, dimension: str) -> str:
        if score_name := parse_score_name(dimension):
            return f"NOT {score_sql.build_presence_sql(self.query, score_name)}"
        sql, is_list = self.resolve_dimension(dimension)
        return f"len({sql}) = 0" if is_list else f"{sql} IS NULL"

    def _build_hit_conditions(self) -> list[str]:
        filters, bind, conditions = self.filters, self.query.bind, []
        if filters.document is not None:
            conditions.append(f"{bind(filters.document)} IN (hit.name, hit.id)")
        if filters.chunk is not None:
            index = bind(parse_chunk_index(filters.chunk))
            conditions.append(
                f"(hit.chunk = {index}::BIGINT OR hit.chunk_id = {bind(filters.chunk)})"
            )

        def has_hit(*extra_conditions: str) -> str:
            return (
                f"len(list_filter(hits, lambda hit: "
                f"{' AND '.join([*conditions, *extra_conditions])})) > 0"
            )

        if filters.followed is None:
            return [has_hit()] if conditions else []
        if filters.followed:
            return [has_hit("hit.followed")]
        return [has_hit("true"), f"NOT {has_hit('hit.followed')}"]

    def _build_text_conditions(self) -> list[str]:
        filters, query, conditions = self.filters, self.query, []
        if filters.q:
            conditions.append(SearchPhrase(filters.q).build_substring_sql(query, "message_text"))
        if self.phrase:
            columns = [f"{field}_text" for field in filters.fields or TEXT_FIELDS]
            conditions.append(self.phrase.build_match_sql(query, columns))
        if not conditions:
            return []
        return [
            f"record IN (SELECT record FROM {self.build_text_sql()} "
            f"WHERE {' AND '.join(conditions)})"
        ]


def _clamp_time(time_ns: int | None) -> int | None:
    return time_ns and min(max(time_ns, 0), MAX_TIMESTAMP_NS)


def build_live_condition(
    context: Context, query: SqlQuery, segments: Sequence[tuple[DayManifest, Segment]], now: float
) -> str:
    """Return a SQL condition that excludes the replaced, deleted and expired rows of `segments`."""
    conditions = ["true"]
    if any(segment.first_expiry <= now for _, segment in segments):
        conditions.append(f"expires_at > {query.bind(now)}")
    if dead := [record for _, segment in segments for record in segment.dead]:
        conditions.append(f"record NOT IN (SELECT unnest({query.bind_list(dead, 'BIGINT')}))")

    def read_deletions(agent_id: str) -> list[tuple[str, float]]:
        entries = context.store.iter_range(
            storage_keys.get_deletions_range(context.tenant, agent_id)
        )
        return [unpack(data, tuple[str, float]) for _, data in entries]

    # A deletion record excludes its turns immediately, before the change feed delivers it.
    by_agent = context.store.table.map_reads(read_deletions, {day.agent_id for day, _ in segments})
    if pairs := [
        {"key": hash_to_key(name), "time": time}
        for deletions in by_agent
        for name, time in deletions
    ]:
        deletions_sql = query.bind_list(pairs, "STRUCT(key BIGINT, time DOUBLE)")
        conditions.append(f"""NOT EXISTS (
            FROM (SELECT unnest({deletions_sql}) AS gone)
            WHERE gone.key = conversation_key AND gone.time >= read_at)""")
    return " AND ".join(conditions)


def _build_empty_table_sql(columns: dict[str, str]) -> str:
    nulls = ", ".join(f"NULL::{kind} AS {name}" for name, kind in columns.items())
    return f"(SELECT {nulls} WHERE false)"


_EMPTY_TURNS_SQL = _build_empty_table_sql(COLUMNS)
_EMPTY_TEXT_SQL = _build_empty_table_sql({"record": "BIGINT", "block": "BIGINT", **TEXT_COLUMNS})
