// Every metric for each value of one dimension.

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { type Ref, useEffect, useRef, useState } from "react";
import { usePageQuery } from "@/app/location";
import { Empty, QueryView } from "@/components/Feedback";
import {
  clearDimension,
  DIMENSIONS,
  getFilterLabel,
  getInlineFilterLabel,
} from "@/features/search/filters";
import { formatCount, formatNumber } from "@/lib/format";
import { useListPosition } from "@/lib/useListPosition";
import { type BreakdownData, BreakdownTable } from "./BreakdownTable";
import { type Group, METRICS, type Metric } from "./metrics";
import { chooseBucketSize, DAY_MS, getIntervalSize, HOUR_MS } from "./periods";
import { buildTimeGrouping, fetchStats, type Scope, useMetadataDimensions } from "./stats";
import { ValueComparison } from "./ValueComparison";

const MAX_ROWS = 100;
const INITIAL_ROWS = 10;
const MAX_SCORE_COLUMNS = 2;

async function fetchBreakdown(
  scope: Required<Scope>,
  dimension: string,
  signal: AbortSignal,
): Promise<BreakdownData> {
  const chartBucketMs = chooseBucketSize(scope.period);
  const bucketMs = chartBucketMs > HOUR_MS ? DAY_MS : getIntervalSize(chartBucketMs);
  // A filter on `dimension` itself would leave one row, and nothing to compare it with.
  const allValues = { ...scope, filters: clearDimension(scope.filters, dimension) };
  const [totals, series] = await Promise.all([
    fetchStats(allValues, signal, { group_by: dimension, limit: MAX_ROWS }),
    fetchStats(allValues, signal, { ...buildTimeGrouping(bucketMs, dimension), limit: MAX_ROWS }),
  ]);
  const { groups, more_values: omittedCount } = totals;
  return { scope, dimension, bucketMs, groups, omittedCount, series: series.groups };
}

/** Keeps `element` in view until its content has loaded. */
function revealComparison(element: HTMLElement | null) {
  if (!element) return;
  const observer = new ResizeObserver(() => {
    element.scrollIntoView({ block: "nearest" });
    if (!element.querySelector(".loading")) observer.disconnect();
  });
  observer.observe(element);
}

function BreakdownResults({ data, scoreMetrics }: { data: BreakdownData; scoreMetrics: Metric[] }) {
  const { scope, dimension, groups, omittedCount } = data;
  const [pageQuery, updateQuery] = usePageQuery();
  const [isExpanded, setIsExpanded] = useState(Boolean(history.state?.isBreakdownExpanded));
  const comparisonRef = useRef<HTMLDivElement>(null);
  // Each history entry stores it, so that Back returns to a row beyond `INITIAL_ROWS`.
  useEffect(() => {
    if (isExpanded) history.replaceState({ ...history.state, isBreakdownExpanded: true }, "");
  });
  const label = getInlineFilterLabel(dimension);
  if (!groups.length) {
    return (
      <div className="panel">
        <Empty title={`No ${label} in these turns`} />
      </div>
    );
  }
  const metrics = Object.values(METRICS)
    .toSpliced(1, 0, ...scoreMetrics)
    .filter(
      (metric) => dimension !== "tool" || (metric !== METRICS.tokens && metric !== METRICS.cache),
    );
  const sortMetric = metrics.find(({ name }) => name === pageQuery.get("metric")) ?? METRICS.turns;
  // The comparison has a row for every score, but the table has room for few.
  const scoreColumns = scoreMetrics
    .filter(({ score }) => score?.mean != null)
    .slice(0, MAX_SCORE_COLUMNS);
  const columns = metrics.filter(
    (metric) => !metric.score || metric === sortMetric || scoreColumns.includes(metric),
  );
  // In the query string, the empty string stands for "Not set".
  const getRowKey = (row: Group) => row.key[dimension] ?? "";
  const selectedRows = [...new Set(pageQuery.getAll("compare"))]
    .flatMap((key) => groups.find((row) => getRowKey(row) === key) ?? [])
    .slice(-2);
  const rows = groups
    .toSorted((a, b) => (sortMetric.getValue(b) ?? -1) - (sortMetric.getValue(a) ?? -1))
    .filter((row, index) => isExpanded || index < INITIAL_ROWS || selectedRows.includes(row));
  function toggleRow(row: Group) {
    const others = selectedRows.filter((other) => other !== row);
    const compare = (selectedRows.includes(row) ? others : [...others, row])
      .slice(-2)
      .map(getRowKey);
    updateQuery({ by: dimension, compare, baseline: null }, { push: true });
    if (compare.length === 2) revealComparison(comparisonRef.current);
  }
  const notes = [
    groups.length > 1 && selectedRows.length < 2 && "Select two rows to compare them.",
    omittedCount > 0 &&
      `These have the most turns. ${formatCount(omittedCount, "more value")} left out.`,
    (scope.filters[dimension] || scope.filters.missing?.includes(dimension)) &&
      `The ${label} filter does not apply to this table.`,
    ["tool", "model"].includes(dimension) && `Cost is the ${label}'s own, and latency is per call.`,
  ];
  return (
    <>
      <BreakdownTable
        data={data}
        rows={rows}
        selectedRows={selectedRows}
        metrics={columns}
        sortMetric={sortMetric}
        onSort={({ name }) => updateQuery({ metric: name }, { push: name !== sortMetric.name })}
        onToggle={toggleRow}
      />
      <p className="hint">
        {rows.length < groups.length && (
          <>
            <button type="button" className="link" onClick={() => setIsExpanded(true)}>
              {`Show all ${formatNumber(groups.length)}`}
            </button>
            {" · "}
          </>
        )}
        {notes.filter(Boolean).join(" ")}
      </p>
      <div ref={comparisonRef}>
        {selectedRows.length === 2 && (
          <ValueComparison
            key={JSON.stringify([dimension, selectedRows.map(getRowKey)])}
            scope={scope}
            dimension={dimension}
            groups={selectedRows}
            metrics={metrics}
          />
        )}
      </div>
    </>
  );
}

interface BreakdownProps {
  scope: Required<Scope>;
  /** The overview's total. The table reloads when it changes. */
  total: Group;
  scoreMetrics: Metric[];
  defaultDimension: string;
  ref: Ref<HTMLElement>;
}

export function Breakdown({ scope, total, scoreMetrics, defaultDimension, ref }: BreakdownProps) {
  const [pageQuery, updateQuery] = usePageQuery();
  const dimension = pageQuery.get("by") || defaultDimension;
  const metadataDimensions = useMetadataDimensions(scope.agentId);
  const query = useQuery({
    queryKey: ["breakdown", scope, dimension, total],
    queryFn: ({ signal }) => fetchBreakdown(scope, dimension, signal),
    placeholderData: keepPreviousData,
    refetchOnWindowFocus: false, // the overview's refetch changes the key
  });
  const listRef = useListPosition(query);
  const scoreDimensions = scoreMetrics
    .filter(({ score }) => score?.kind !== "text" && score?.name !== "verdict")
    .map(({ name }) => name);
  const dimensions = [...DIMENSIONS.keys(), ...scoreDimensions, ...metadataDimensions, dimension];
  const selectDimension = (by: string) =>
    by === dimension || updateQuery({ by, compare: null, baseline: null }, { push: true });
  return (
    <section className="breakdown" aria-label="Breakdown" ref={ref}>
      <header>
        <h2>Break down by</h2>
        <nav className="dimensions" aria-label="Break down by">
          {[...new Set(dimensions)].map((name) => (
            <button
              key={name}
              type="button"
              className="quiet"
              aria-pressed={name === dimension}
              onClick={() => selectDimension(name)}
            >
              {getFilterLabel(name)}
            </button>
          ))}
        </nav>
      </header>
      <div
        className="stack tight"
        aria-busy={query.isPlaceholderData && query.data?.dimension !== dimension}
        ref={listRef}
      >
        <QueryView query={query}>
          {(data) => <BreakdownResults data={data} scoreMetrics={scoreMetrics} />}
        </QueryView>
      </div>
    </section>
  );
}
