// The top of an open turn: its totals and actions, and whatever needs attention.

import { useState } from "react";
import type { Schemas } from "@/api/client";
import { buildAbsoluteUrl, buildTurnPath } from "@/app/links";
import { CopyButton } from "@/components/Buttons";
import { TotalOnlyHint } from "@/components/Cost";
import { Notice } from "@/components/Feedback";
import { Icon } from "@/components/Icon";
import { Payload } from "@/components/Payload";
import { ApprovalPanel } from "@/features/approvals/ApprovalPanel";
import { Comparison } from "@/features/forks/Comparison";
import { ForkButton } from "@/features/forks/ForkButton";
import { TurnProblems } from "@/features/problems/ProblemLinks";
import { ExportMenu } from "@/features/turns/TraceActions";
import { formatNumber } from "@/lib/format";
import { ExplainButton, Explanation, useExplanation } from "./Explanation";
import { isUnfinished, type Outline } from "./outlineQuery";
import { RedactionsDialog } from "./RedactionsDialog";
import { TurnFacts, TurnLabels } from "./TurnFacts";

interface TurnOverviewProps {
  turn: Outline;
  conversation: Schemas["ConversationView"];
  onShowStep: (stepId: string) => void;
}

export function TurnOverview({ turn, conversation, onShowStep }: TurnOverviewProps) {
  const [isPreviewOpen, setIsPreviewOpen] = useState(false);
  const explanation = useExplanation(turn);
  const hasFailed = turn.status === "failed";
  return (
    <div className="stack">
      <div className="toolbar">
        <TurnFacts turn={turn} />
        <div className="actions">
          {!hasFailed && <ExplainButton state={explanation} />}
          <button type="button" onClick={() => setIsPreviewOpen(true)}>
            <Icon name="shield" />
            Preview redactions
          </button>
          <ForkButton conversation={conversation} beforeTurnId={turn.id} />
          <ExportMenu conversation={conversation} turnId={turn.id} />
          <CopyButton
            label="Copy a link to this turn"
            icon="link"
            getText={() => buildAbsoluteUrl(buildTurnPath(turn))}
          />
        </div>
      </div>
      {isPreviewOpen && <RedactionsDialog turn={turn} onClose={() => setIsPreviewOpen(false)} />}
      {!isUnfinished(turn) && <TurnProblems turn={turn} />}
      <TurnLabels turn={turn} />
      {hasFailed && (
        <div className="notice bad failure">
          <div>
            <strong>This turn failed</strong>
            {turn.error && <Payload value={turn.error} isProse />}
          </div>
          <ExplainButton state={explanation} className="primary" />
        </div>
      )}
      <ApprovalPanel turn={turn} conversation={conversation} />
      <TotalOnlyHint item={turn} />
      {turn.steps_truncated && (
        <Notice tone="warn">
          This turn has more steps than turnlog keeps. The rest were refused.
        </Notice>
      )}
      {turn.missing_step_count > 0 && (
        <Notice tone="warn">
          Steps are missing: at least {formatNumber(turn.missing_step_count)} never arrived, so this
          turn's figures may be too low. The sender may have dropped a batch that was too large.
        </Notice>
      )}
      <Explanation turn={turn} state={explanation} onShowStep={onShowStep} />
      <Comparison turn={turn} conversation={conversation} />
    </div>
  );
}
