// Loads everything above the breakdown, so that its figures all cover the same period.

import { clearDimension, type Filters, selectFilters } from "@/features/search/filters";
import type { Group } from "./metrics";
import { chooseBucketSize, getIntervalSize, HOUR_MS, parsePeriod } from "./periods";
import { buildTimeGrouping, fetchStats, fetchTotal, getFirstSeen, type Scope } from "./stats";

export const DEFAULT_PRESET = "7d";
// An agent with no traffic at night has no turn at the very start of a period that it ran through.
const START_TOLERANCE = 0.1;

/** What changes are measured from: the previous period, or else this period's first half. */
interface Baseline {
  before: Group;
  after?: Group;
  previous?: { series: Group[]; offsetMs: number };
}

/** A previous period that is only partly retained would make every sum appear to have grown. */
async function fetchBaseline(
  scope: Required<Scope>,
  firstSeen: number,
  signal: AbortSignal,
): Promise<Baseline | null> {
  const { since, until } = scope.period;
  const bucketMs = chooseBucketSize(scope.period);
  const intervalMs = getIntervalSize(bucketMs);
  const offsetMs = Math.ceil((until - since) / intervalMs) * intervalMs;
  const period = { since: since - offsetMs, until: until - offsetMs };
  if (firstSeen <= period.since + (until - since) * START_TOLERANCE) {
    const [before, { groups }] = await Promise.all([
      fetchTotal({ ...scope, period }, signal),
      fetchStats({ ...scope, period }, signal, buildTimeGrouping(bucketMs)),
    ]);
    return { before, previous: { series: groups, offsetMs } };
  }
  const start = Math.max(since, firstSeen);
  if (until - start < 2 * HOUR_MS) return null;
  const middle = Math.round((start + until) / 2);
  const [before, after] = await Promise.all([
    fetchTotal({ ...scope, period: { since: start, until: middle } }, signal),
    fetchTotal({ ...scope, period: { since: middle, until } }, signal),
  ]);
  return { before, after };
}

/** Returns the scope of every retained turn in the environments that `scope` selects. */
export function widenToEnvironment({ agentId, filters: { environment } }: Scope): Scope {
  return { agentId, filters: environment ? { environment } : {} };
}

export async function fetchOverview(agentId: string, query: Filters, signal: AbortSignal) {
  const now = Date.now();
  const filters = selectFilters(query);
  const requested = parsePeriod(query, DEFAULT_PRESET, now);
  const [releases, environments] = await Promise.all([
    fetchStats(widenToEnvironment({ agentId, filters }), signal, { group_by: "release" }),
    fetchStats(
      { agentId, filters: clearDimension(filters, "environment"), period: requested },
      signal,
      { group_by: "environment" },
    ),
  ]);
  const firstSeen = Math.min(...releases.groups.map(getFirstSeen));
  const until = Number.isFinite(requested.until) ? requested.until : now;
  const since = Number.isFinite(requested.since)
    ? requested.since
    : Math.min(firstSeen, until - HOUR_MS);
  const scope = { agentId, filters, period: { since, until } };
  const [totals, series, baseline] = await Promise.all([
    fetchStats(scope, signal),
    fetchStats(scope, signal, buildTimeGrouping(chooseBucketSize(scope.period))),
    fetchBaseline(scope, firstSeen, signal),
  ]);
  return {
    scope,
    firstSeen,
    baseline,
    total: totals.groups[0],
    series: series.groups,
    releases: releases.groups,
    environments: environments.groups,
    pendingCount: Math.max(releases.pending, totals.pending),
  };
}

export type Overview = Awaited<ReturnType<typeof fetchOverview>>;
