// Requests to the stats API, and the conversion of its groups to chart points.

import { type Query, request } from "@/api/client";
import { useApi } from "@/api/queries";
import { buildAgentPath } from "@/app/links";
import { type Filters, METADATA_PREFIX } from "@/features/search/filters";
import { formatCount } from "@/lib/format";
import { formatMetric, type Group, METRICS, type Metric, narrowFilters } from "./metrics";
import type { ChartPoint } from "./Plot";
import { type Bucket, DAY_MS, HOUR_MS, type Period, toPeriodFilters } from "./periods";

/** A selection of an agent's turns. Without `period`, it covers the retention window. */
export interface Scope {
  agentId: string;
  filters: Filters;
  period?: Period;
}

/** Longer than `POLL_INTERVAL_MS`, because a refresh runs several queries on the index. */
export const STATS_POLL_INTERVAL_MS = 60_000;
export const STATS_QUERY_OPTIONS = {
  staleTime: STATS_POLL_INTERVAL_MS,
  refetchOnMount: "always",
} as const;

const PRODUCTION_NAME = /^(prod|production|prd|live)$/i;
const METADATA_SAMPLE_TURNS = 50;
const ADDITIVE_FIELDS = [
  "turns",
  "failed",
  "tool_calls",
  "tool_errors",
  "input_tokens",
  "cached_input_tokens",
  "output_tokens",
  "unpriced_turns",
  "feedback_up",
  "feedback_down",
] as const;

export function fetchStats(scope: Scope, signal: AbortSignal, grouping?: Query) {
  const { agentId, filters, period } = scope;
  const query = { ...filters, ...(period && toPeriodFilters(period)), ...grouping };
  return request("get", "/agents/{agentId}/stats", { path: { agentId }, query, signal });
}

export async function fetchTotal(scope: Scope, signal: AbortSignal): Promise<Group> {
  return (await fetchStats(scope, signal)).groups[0];
}

export function getIntervalName(bucketMs: number) {
  return bucketMs < HOUR_MS ? "minute" : bucketMs < DAY_MS ? "hour" : "day";
}

/** Returns the grouping by time, and by `dimensions`, that fills buckets of `bucketMs`. */
export function buildTimeGrouping(bucketMs: number, ...dimensions: string[]): Query {
  return {
    group_by: ["time", ...dimensions].join(),
    interval: getIntervalName(bucketMs),
    tz: Intl.DateTimeFormat().resolvedOptions().timeZone,
  };
}

export const countTurns = (groups: Group[] = []) =>
  groups.reduce((sum, { turns }) => sum + turns, 0);
export const getFirstSeen = (group: Group) => Date.parse(group.first_seen ?? "");
export const getLastSeen = (group: Group) => Date.parse(group.last_seen ?? "");

/** Weights each group's mean of a score by its count. */
function sumScores(groups: Group[]): Group["scores"] {
  const entries = groups.flatMap(({ scores = {} }) => Object.entries(scores));
  const sums = [...Map.groupBy(entries, ([name]) => name)].map(([name, named]) => {
    let [count, valueCount, valueSum] = [0, 0, 0];
    for (const [, stats] of named) {
      count += stats.count;
      valueCount += stats.mean == null ? 0 : stats.count;
      valueSum += (stats.mean ?? 0) * stats.count;
    }
    return [name, { count, mean: valueCount ? valueSum / valueCount : null }];
  });
  return Object.fromEntries(sums);
}

/** Percentiles and distinct counts are not additive, so a sum of several groups has none. */
export function sumGroups(groups: Group[]): Group {
  if (groups.length === 1) return groups[0];
  const sumField = (name: (typeof ADDITIVE_FIELDS)[number] | "cost_cents") =>
    groups.reduce((total, group) => total + (group[name] ?? 0), 0);
  return {
    ...Object.fromEntries(ADDITIVE_FIELDS.map((name) => [name, sumField(name)])),
    cost_cents: groups.some((group) => group.cost_cents != null) ? sumField("cost_cents") : null,
    scores: sumScores(groups),
    latency_p50_ms: null,
    latency_p95_ms: null,
  } as Group;
}

/** Returns one sum of `groups` for each bucket. `offsetMs` overlays an earlier period. */
export function sumByBucket(buckets: Bucket[], groups: Group[], offsetMs = 0): Group[] {
  const groupsByIndex = Map.groupBy(groups, (group) => {
    const time = getFirstSeen(group) + offsetMs;
    return buckets.findIndex(({ start, end }) => start <= time && time < end);
  });
  return buckets.map((_, index) => sumGroups(groupsByIndex.get(index) ?? []));
}

/** Returns the production environment among `groups` if there are others, or else null. */
export function findDefaultEnvironment(groups: Group[]): string | null {
  const names = groups.flatMap(({ key }) => key.environment ?? []);
  return (names.length > 1 && names.find((name) => PRODUCTION_NAME.test(name))) || null;
}

/** Returns the search for exactly the turns that stats count, which excludes what-if turns. */
export function buildTurnsPath({ agentId, filters, period }: Required<Scope>): string {
  const query = { ...filters, ...toPeriodFilters(period), what_if: false };
  return buildAgentPath(agentId, "/search", query);
}

/** Returns a point for each bucket, which links to its turns. `series` is grouped by time. */
export function buildLinkedPoints(
  metric: Metric,
  { agentId, filters }: Scope,
  buckets: Bucket[],
  series: Group[],
): ChartPoint[] {
  return sumByBucket(buckets, series).map((group, index) => {
    const bucket = buckets[index];
    const detail =
      metric.getTrialCount || metric.score
        ? metric.getDetail(group)
        : formatCount(group.turns, "turn");
    const scope = { agentId, filters: narrowFilters(metric, group, filters), period: bucket };
    const value = metric.getValue(group);
    const hasTurns = metric.score ? value != null : group.turns > 0;
    return {
      bucket,
      value,
      label: metric === METRICS.turns ? detail : `${formatMetric(metric, group)} · ${detail}`,
      path: hasTurns ? buildTurnsPath(scope) : null,
    };
  });
}

/** Returns the metadata keys of the newest turns, as dimensions. */
export function useMetadataDimensions(agentId: string): string[] {
  const { data } = useApi(
    "/agents/{agentId}/turns",
    { path: { agentId }, query: { limit: METADATA_SAMPLE_TURNS } },
    { staleTime: STATS_POLL_INTERVAL_MS },
  );
  const keys = new Set(data?.turns.flatMap(({ metadata }) => Object.keys(metadata)));
  return [...keys].sort().map((key) => METADATA_PREFIX + key);
}
