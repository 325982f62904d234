// An evaluator's labels, and the review queue that adds to them.

import { useState } from "react";
import { request } from "@/api/client";
import { refetchQueries } from "@/api/queries";
import { ActionButton } from "@/components/Buttons";
import { Time } from "@/components/Values";
import { ReviewDialog } from "@/features/review/ReviewDialog";
import type { QueueSource } from "@/features/review/useQueueItem";
import { toFilters } from "@/features/search/filters";
import { formatNumber } from "@/lib/format";
import { EVALUATOR_URL, type Evaluator, startRun } from "./evaluators";
import { LabelCounts } from "./LabelCounts";

export function Labelling({ agentId, evaluator }: { agentId: string; evaluator: Evaluator }) {
  const { name, scope, training, label_score: labelScore } = evaluator;
  const [isReviewing, setIsReviewing] = useState(false);
  const [hasNewLabels, setHasNewLabels] = useState(false);
  const source: QueueSource = {
    key: [agentId, "evaluator", name],
    scope,
    fetchPage: async (_cursor, signal) => {
      const options = { path: { agentId, name }, signal };
      const { turns } = await request("get", `${EVALUATOR_URL}/review-queue`, options);
      return { turns: turns.map((turn) => ({ ...turn, id: turn.turn_id })) };
    },
  };
  const filter = toFilters(evaluator.filter);
  const countProps = { agentId, scope, filter };
  return (
    <>
      <div>
        <LabelCounts {...countProps} labelScore={labelScore ?? "verdict"} />
        {training?.trained_at && (
          <p className="muted">
            Trained <Time value={training.trained_at} />
            {` on ${formatNumber(training.right_count)} right and ${formatNumber(training.wrong_count)} wrong.`}
          </p>
        )}
      </div>
      <div className="actions">
        <button type="button" className="primary" onClick={() => setIsReviewing(true)}>
          {`Label ${scope}s`}
        </button>
        {hasNewLabels && (
          <ActionButton onAction={() => startRun(agentId, name).then(() => setHasNewLabels(false))}>
            Retrain with the new labels
          </ActionButton>
        )}
      </div>
      {isReviewing && (
        <ReviewDialog
          title={`Label ${scope}s`}
          source={source}
          endHint={`Opening the queue again loads more ${scope}s, if any have no verdict.`}
          summary={<LabelCounts {...countProps} labelScore="verdict" isLive />}
          onClose={(hasSaved) => {
            setIsReviewing(false);
            if (!hasSaved) return;
            setHasNewLabels(labelScore === "verdict");
            refetchQueries();
          }}
        />
      )}
    </>
  );
}
