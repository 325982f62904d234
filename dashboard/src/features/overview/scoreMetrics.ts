// A metric for each named score.

import { type Filters, SCORE_PREFIX } from "@/features/search/filters";
import type { ScoreName } from "@/features/search/scoreNames";
import { formatCount, formatNumber, formatScoreValue } from "@/lib/format";
import { formatPercent, type Group, type Metric } from "./metrics";

function getScoreStats({ scores = {} }: Group, name: string) {
  return Object.hasOwn(scores, name) ? scores[name] : { count: 0, mean: null };
}

/** Narrows `filters` to the turns that have `score`. */
function requireScore({ name, min }: ScoreName, filters: Filters): Filters {
  if (!filters.score || filters.score.includes(name)) return { ...filters, score: [name] };
  // Values of one filter are alternatives, so a second name would widen the first.
  return min == null ? filters : { [`min_${SCORE_PREFIX}${name}`]: [String(min)], ...filters };
}

/** Returns the mean of `score`, or the number of its turns if it has no numeric values. */
export function buildScoreMetric(score: ScoreName): Metric {
  const { name, kind } = score;
  const countScored = (group: Group) => getScoreStats(group, name).count;
  const common = { name: SCORE_PREFIX + name, score, shape: "bars" } as const;
  if (score.mean == null) {
    return {
      ...common,
      label: `Turns with ${name}`,
      getValue: countScored,
      format: formatNumber,
      getDetail: (group) => `of ${formatCount(group.turns, "turn")}`,
      narrowFilters: (filters) => requireScore(score, filters),
      regressionSign: 0,
    };
  }
  const isVerdict = name === "verdict" && kind === "boolean";
  // Only these are known to be from 0 to 1, with higher being better.
  const hasDirection = isVerdict || score.is_derived;
  const noun = isVerdict ? "verdict" : "scored turn";
  return {
    ...common,
    label: isVerdict ? "Marked right" : name,
    getValue: (group) => getScoreStats(group, name).mean,
    format: kind === "boolean" ? formatPercent : formatScoreValue,
    getDetail: (group) =>
      `${kind === "boolean" ? "of" : "mean of"} ${formatCount(countScored(group), noun)}`,
    narrowFilters: (filters) => ({
      ...requireScore(score, filters),
      sort: [common.name],
      order: ["asc"],
    }),
    regressionSign: hasDirection ? -1 : 0,
    getTrialCount: hasDirection ? countScored : undefined,
  };
}

/** Returns a metric for each of `scores` that a turn of `total` has, the verdict first. */
export function listScoreMetrics(scores: ScoreName[], total: Group): Metric[] {
  return scores
    .filter(({ name }) => name !== "user_feedback" && getScoreStats(total, name).count > 0)
    .sort((a, b) => Number(b.name === "verdict") - Number(a.name === "verdict"))
    .map(buildScoreMetric);
}

/** Returns the share of scored turns with `label`, for groups from `toLabelShare`. */
export function buildLabelMetric(score: ScoreName, label: string): Metric {
  const name = SCORE_PREFIX + score.name;
  return {
    ...buildScoreMetric(score),
    label: score.name,
    getValue: (group) => getScoreStats(group, score.name).mean,
    format: formatPercent,
    getDetail: (group) =>
      `of ${formatCount(getScoreStats(group, score.name).count, "scored turn")}`,
    narrowFilters: (filters) => ({ ...filters, [name]: [label] }),
  };
}

/** Gives `group`, which is keyed by the score `name`, a mean of 1 if its key is `label`, or 0. */
export function toLabelShare(group: Group, name: string, label: string): Group {
  const mean = Number(group.key[SCORE_PREFIX + name] === label);
  return { ...group, scores: { [name]: { count: group.turns, mean } } };
}
