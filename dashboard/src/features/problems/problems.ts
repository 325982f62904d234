// Display formats for a problem and its measures.

import type { Schemas } from "@/api/client";
import { parseScoreName } from "@/features/search/filters";
import { getFindingLabel } from "@/features/turns/findingLabels";
import {
  formatCount,
  formatDuration,
  formatMoney,
  formatNumber,
  formatScoreValue,
} from "@/lib/format";

export type Problem = Schemas["ProblemList"]["problems"][number];
type Formatter = (value: number) => string;

const formatRate: Formatter = (rate) => `${(rate * 100).toFixed(rate >= 0.095 || !rate ? 0 : 1)}%`;
const formatMean: Formatter = (value) =>
  value >= 10 ? formatNumber(value) : String(Number(value.toPrecision(2)));

const MEASURES: Record<string, [label: string, format: Formatter]> = {
  tool_error: ["Tool error rate", formatRate],
  failure: ["Failure rate", formatRate],
  feedback: ["Turns with a thumbs down", formatRate],
  negative_ratings: ["Thumbs-down share of ratings", formatRate],
  retrieval_score: ["Top retrieval score", formatMean],
  input_tokens: ["Input tokens per turn", formatMean],
  output_tokens: ["Output tokens per turn", formatMean],
  cache_rate: ["Cache rate", formatRate],
  tool_latency: ["Latency per tool call", formatDuration],
  model_latency: ["Latency per model call", formatDuration],
  retrieval_latency: ["Retrieval latency", formatDuration],
  latency: ["Latency per turn", formatDuration],
  cost: ["Cost per turn", formatMoney],
  volume: ["Turns per hour", formatMean],
};

function describeScore(name: string, label?: string | null): [label: string, format: Formatter] {
  if (label != null) return [`Share of “${label}” in score ${name}`, formatRate];
  if (name === "verdict") return ["Share of turns marked right", formatRate];
  return [`Mean score ${name}`, formatScoreValue];
}

/** A `measure` that is neither a score nor in `MEASURES` is a kind of finding. */
export function getMeasure({
  measure: name,
  score_label,
}: Pick<Problem, "measure" | "score_label">) {
  const scoreName = parseScoreName(name);
  const [label, format] = (scoreName ? describeScore(scoreName, score_label) : MEASURES[name]) ?? [
    `Turns with ${getFindingLabel(name).toLowerCase()}`,
    formatRate,
  ];
  return { label, format };
}

export function formatDateTime(iso: string): string {
  return new Date(iso).toLocaleString(undefined, {
    weekday: "short",
    day: "numeric",
    month: "short",
    hour: "2-digit",
    minute: "2-digit",
  });
}

function formatTimeRange({ onset, ended, last_seen }: Problem): string {
  if (!onset) return `Last seen ${formatDateTime(last_seen)}`;
  if (!ended) return `Since ${formatDateTime(onset)}`;
  return `From ${formatDateTime(onset)} to ${formatDateTime(ended)}`;
}

/** Returns the time range of `problem`, and the turns, users and cost that it affects. */
export function summarizeProblem(problem: Problem): string {
  const { turn_count: turnCount, user_count: userCount, extra_cents_a_week: cents } = problem;
  return [
    formatTimeRange(problem),
    turnCount > 0 && formatCount(turnCount, "turn"),
    userCount > 0 && formatCount(userCount, "user"),
    cents != null && cents >= 1 && `about ${formatMoney(cents)} more per week`,
  ]
    .filter(Boolean)
    .join(" · ");
}
