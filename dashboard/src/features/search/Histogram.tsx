import { useQuery } from "@tanstack/react-query";
import { METRICS } from "@/features/overview/metrics";
import { buildBuckets, chooseBucketSize, DAY_MS, HOUR_MS } from "@/features/overview/periods";
import {
  buildLinkedPoints,
  buildTimeGrouping,
  fetchStats,
  fetchTotal,
  getFirstSeen,
  getLastSeen,
  type Scope,
} from "@/features/overview/stats";
import { TimeChart } from "@/features/overview/TimeChart";

/** Returns null if only what-if turns match, because stats exclude them. */
async function fetchPoints(scope: Required<Scope>, signal: AbortSignal) {
  if (scope.filters.what_if?.[0] === "true") return null;
  const total = await fetchTotal(scope, signal);
  if (!total.turns) return null;
  const until = Math.min(scope.period.until, Math.max(Date.now(), getLastSeen(total) + 1));
  const earliest = Math.min(new Date(getFirstSeen(total)).setHours(0, 0, 0, 0), until - DAY_MS);
  const since = Number.isFinite(scope.period.since) ? scope.period.since : earliest;
  const period = { since, until };
  // This chart is as wide as the page, so hourly bars fit for longer.
  const tileBucketMs = chooseBucketSize(period);
  const bucketMs = tileBucketMs < DAY_MS ? Math.min(tileBucketMs, HOUR_MS) : DAY_MS;
  const { groups } = await fetchStats({ ...scope, period }, signal, buildTimeGrouping(bucketMs));
  return buildLinkedPoints(METRICS.turns, scope, buildBuckets(period, bucketMs), groups);
}

/** The matching turns over time. It shows no error, because the list reports a bad query. */
export function Histogram({ scope }: { scope: Required<Scope> }) {
  const { data: points, isError } = useQuery({
    queryKey: ["histogram", scope],
    queryFn: ({ signal }) => fetchPoints(scope, signal),
  });
  if (isError) return null;
  return (
    <div className="histogram">
      {points === null && <p className="hint">What-if turns are not charted.</p>}
      {points && (
        <TimeChart title="Turns" shape="bars" format={METRICS.turns.format} points={points} />
      )}
    </div>
  );
}
