// The overview's metrics, each computed from a group of the stats API.

import type { Schemas } from "@/api/client";
import type { Filters } from "@/features/search/filters";
import type { ScoreName } from "@/features/search/scoreNames";
import { formatCount, formatDuration, formatMoney, formatNumber } from "@/lib/format";

export type Group = Schemas["Group"];

export interface Metric {
  /** The value of the `metric` query parameter. */
  name: string;
  label: string;
  getValue: (group: Group) => number | null;
  format: (value: number) => string;
  getDetail: (group: Group) => string;
  /** What a link adds to list the turns that the metric counts. */
  linkQuery?: Filters;
  shape: "bars" | "line";
  /** The sign of a change that is a regression, or 0 if neither direction is. */
  regressionSign: 1 | 0 | -1;
  /** The denominator of a rate of events. */
  getTrialCount?: (group: Group) => number;
  isCost?: boolean;
  score?: ScoreName;
  /** Replaces `linkQuery` where the link depends on the current filters. */
  narrowFilters?: (filters: Filters) => Filters;
}

export const MIN_SAMPLE_TURNS = 30;
const MIN_RELATIVE_CHANGE = 0.1;
const MIN_STANDARD_ERRORS = 3;

const divide = (part: number | null, total: number) =>
  part == null || !total ? null : part / total;

export function formatPercent(rate: number): string {
  if (rate > 0 && rate < 0.001) return "<0.1%";
  return `${Number((rate * 100).toFixed(rate < 0.1 || rate > 0.99 ? 1 : 0))}%`;
}

function formatCompact(value: number): string {
  if (value < 100_000) return formatNumber(value);
  if (value < 999_500) return `${formatNumber(value / 1e3)}k`;
  return value < 1e9 ? `${(value / 1e6).toFixed(1)}M` : `${(value / 1e9).toFixed(1)}B`;
}

function defineRate(
  getEventCount: (group: Group) => number,
  getTrialCount: (group: Group) => number,
  trialNoun: string,
) {
  return {
    getValue: (group: Group) => divide(getEventCount(group), getTrialCount(group)),
    format: formatPercent,
    getDetail: (group: Group) =>
      `${formatNumber(getEventCount(group))} of ${formatCount(getTrialCount(group), trialNoun)}`,
    shape: "bars",
    regressionSign: 1,
    getTrialCount,
  } as const;
}

const COST_FIELDS = {
  format: formatMoney,
  getDetail: ({ unpriced_turns: count }: Group) =>
    count ? `${formatCount(count, "turn")} not fully priced` : "",
  linkQuery: { sort: ["cost_cents"] },
  isCost: true,
};

const DEFINITIONS = {
  turns: {
    label: "Turns",
    getValue: (group) => group.turns,
    format: formatNumber,
    getDetail: (group) =>
      `${formatCount(group.conversations, "conversation")}, ${formatCount(group.users, "user")}`,
    shape: "bars",
    regressionSign: 0,
  },
  failed: {
    label: "Failed turns",
    linkQuery: { status: ["failed"] },
    ...defineRate(
      (group) => group.failed,
      (group) => group.turns,
      "turn",
    ),
  },
  tool_errors: {
    label: "Tool errors",
    linkQuery: { finding: ["tool_error"] },
    ...defineRate(
      (group) => group.tool_errors,
      (group) => group.tool_calls,
      "call",
    ),
  },
  thumbs_down: {
    label: "Thumbs down",
    linkQuery: { feedback: ["down"] },
    ...defineRate(
      (group) => group.feedback_down,
      (group) => group.feedback_up + group.feedback_down,
      "rating",
    ),
  },
  latency: {
    label: "Latency p95",
    getValue: (group) =>
      group.call_latency_p95_ms === undefined ? group.latency_p95_ms : group.call_latency_p95_ms,
    format: formatDuration,
    getDetail: (group) =>
      `median ${formatDuration(group.call_latency_p50_ms ?? group.latency_p50_ms)}`,
    linkQuery: { sort: ["latency_ms"] },
    shape: "line",
    regressionSign: 1,
  },
  cost: {
    label: "Cost",
    getValue: (group) => group.cost_cents,
    shape: "bars",
    regressionSign: 0,
    ...COST_FIELDS,
  },
  cost_per_turn: {
    label: "Cost per turn",
    getValue: (group) => divide(group.cost_cents, group.turns),
    shape: "line",
    regressionSign: 1,
    ...COST_FIELDS,
  },
  tokens: {
    label: "Tokens per turn",
    getValue: (group) => divide(group.input_tokens + group.output_tokens || null, group.turns),
    format: formatNumber,
    getDetail: (group) =>
      `${formatCompact(group.input_tokens)} in, ${formatCompact(group.output_tokens)} out`,
    linkQuery: { sort: ["tokens_used"] },
    shape: "line",
    regressionSign: 1,
  },
  cache: {
    label: "Cache rate",
    getValue: (group) => divide(group.cached_input_tokens, group.input_tokens),
    format: formatPercent,
    getDetail: (group) => `${formatCompact(group.cached_input_tokens)} input tokens cached`,
    shape: "line",
    regressionSign: -1,
  },
} satisfies Record<string, Omit<Metric, "name">>;

export const METRICS = Object.fromEntries(
  Object.entries(DEFINITIONS).map(([name, fields]): [string, Metric] => [
    name,
    { name, ...fields },
  ]),
) as Record<keyof typeof DEFINITIONS, Metric>;

/** A cost is shown as a lower bound if some of its turns have no price. */
export function formatMetric(metric: Metric, group: Group): string {
  const value = metric.getValue(group);
  const isLowerBound = metric.isCost && group.unpriced_turns > 0;
  if (value == null) return isLowerBound ? "no price" : "–";
  return `${isLowerBound ? "≥ " : ""}${metric.format(value)}`;
}

/** The tone is "plain" unless the change is large and statistically significant. */
export function describeChange(metric: Metric, before: Group, after: Group) {
  const [from, to] = [metric.getValue(before), metric.getValue(after)];
  if (from == null || to == null || !before.turns) return null;
  const change = from === to ? 0 : (to - from) / Math.abs(from);
  if ((Math.abs(change) < 0.005 && !metric.score) || metric.format(from) === metric.format(to)) {
    return { text: "no change", tone: "plain" };
  }
  // A percentage of a percentage is easily misread, so a rate or a score shows its previous value.
  let size = `from ${metric.format(from)}`;
  if (metric.format !== formatPercent && !metric.score && from) {
    size = change < 1 ? `${formatNumber(Math.abs(change) * 100)}%` : `${(change + 1).toFixed(1)}×`;
  }
  let isSignificant =
    Math.min(before.turns, after.turns) >= MIN_SAMPLE_TURNS &&
    Math.abs(change) >= MIN_RELATIVE_CHANGE;
  if (metric.getTrialCount) {
    const [beforeCount, afterCount] = [before, after].map(metric.getTrialCount);
    const pooled = (from * beforeCount + to * afterCount) / (beforeCount + afterCount);
    const standardError = Math.sqrt(pooled * (1 - pooled) * (1 / beforeCount + 1 / afterCount));
    isSignificant &&= Math.abs(to - from) > MIN_STANDARD_ERRORS * standardError;
  }
  const severity = isSignificant ? Math.sign(change) * metric.regressionSign : 0;
  return {
    text: `${change > 0 ? "↑" : "↓"} ${size}`,
    tone: severity > 0 ? "bad" : severity < 0 ? "good" : "plain",
  };
}

/** Narrows `filters` to the turns that `metric` counts. A rate of zero links to every turn. */
export function narrowFilters(metric: Metric, group: Group, filters: Filters): Filters {
  if (metric.narrowFilters) return metric.narrowFilters(filters);
  if (metric.getTrialCount && !metric.getValue(group)) return filters;
  // Values of one filter are alternatives, so a second finding would widen the first.
  if (metric === METRICS.tool_errors && filters.finding) {
    return { min_tool_errors: ["1"], ...filters };
  }
  return { ...filters, ...metric.linkQuery };
}
