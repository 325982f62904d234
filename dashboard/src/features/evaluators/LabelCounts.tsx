// How many labels exist, and how many more training and agreement need.

import type { Query } from "@/api/client";
import { formatError } from "@/api/errors";
import { POLL_INTERVAL_MS, useApi } from "@/api/queries";
import { formatCount, formatNumber } from "@/lib/format";
import { type Evaluator, PASS_THRESHOLD } from "./evaluators";

// The limits of `traces/evaluation/agreement.py`.
const MIN_LABEL_COUNT = 10;
const MIN_LABELS_PER_CLASS = 3;
const LIVE_POLL_INTERVAL_MS = 2000;

interface LabelCountsProps extends Pick<Evaluator, "scope"> {
  agentId: string;
  labelScore: string;
  filter: Query;
  /** Polls often, because the user is adding labels. */
  isLive?: boolean;
}

function useLabelCount(
  { agentId, scope, labelScore, filter, isLive }: LabelCountsProps,
  isRight: boolean,
) {
  const labelFilter =
    labelScore === "verdict"
      ? { verdict: isRight ? "right" : "wrong" }
      : isRight
        ? { [`min_score.${labelScore}`]: PASS_THRESHOLD }
        : { [`max_score.${labelScore}`]: PASS_THRESHOLD - 1e-6 };
  const { data, error } = useApi(
    "/agents/{agentId}/stats",
    { path: { agentId }, query: { ...filter, ...labelFilter } },
    {
      refetchInterval: ({ state }) =>
        isLive || state.data?.pending ? LIVE_POLL_INTERVAL_MS : 6 * POLL_INTERVAL_MS,
    },
  );
  return { count: data && (data.groups.at(0)?.[`${scope}s`] ?? 0), error };
}

function describeShortage(rightCount: number, wrongCount: number): string {
  const missingRight = Math.max(0, MIN_LABELS_PER_CLASS - rightCount);
  const missingWrong = Math.max(0, MIN_LABELS_PER_CLASS - wrongCount);
  const missing = Math.max(MIN_LABEL_COUNT - rightCount - wrongCount, missingRight + missingWrong);
  if (!missing) return "That is enough to start; more labels make it more reliable.";
  const classes = [
    missingRight && `${missingRight} right`,
    missingWrong && `${missingWrong} wrong`,
  ];
  const classText = classes.filter(Boolean).join(" and ");
  return `It needs at least ${formatCount(missing, "more label")}${classText && `, including ${classText}`}.`;
}

export function LabelCounts(props: LabelCountsProps) {
  const right = useLabelCount(props, true);
  const wrong = useLabelCount(props, false);
  const error = right.error ?? wrong.error;
  let text = error ? `The labels could not be counted: ${formatError(error)}` : "Counting labels…";
  if (right.count !== undefined && wrong.count !== undefined) {
    text = `Labelled ${props.scope}s: ${formatNumber(right.count)} right, ${formatNumber(wrong.count)} wrong. ${describeShortage(right.count, wrong.count)}`;
  }
  return <p className="label-counts">{text}</p>;
}
