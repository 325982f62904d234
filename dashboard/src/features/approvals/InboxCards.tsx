import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { buildDebugPath } from "@/app/links";
import { Payload } from "@/components/Payload";
import { Time } from "@/components/Values";
import { DecisionControls } from "./DecisionControls";
import type { ApprovalOutcome } from "./OutcomeLine";
import { WhatIfNote } from "./WhatIfNote";

function TurnLink({ item }: { item: Schemas["Approval"] | Schemas["PausedTurn"] }) {
  const path = buildDebugPath(item.agent_id, item.conversation_id, { turn: item.turn_id });
  return <Link to={path}>{item.conversation_id}</Link>;
}

interface ApprovalCardProps {
  approval: Schemas["Approval"];
  outcome: ApprovalOutcome | null;
}

export function ApprovalCard({ approval, outcome }: ApprovalCardProps) {
  const { tool, what_if: isWhatIf } = approval;
  return (
    <article
      className="panel request"
      aria-label={`${isWhatIf ? "What-if call" : "Call"} to ${tool}`}
    >
      <h2>
        {approval.agent_id} asks to call <code>{tool}</code>
      </h2>
      <p className="about">
        <TurnLink item={approval} />
        <span>
          Requested <Time value={approval.created_at} />
        </span>
        <span>
          Expires <Time value={approval.expires_at} />
        </span>
      </p>
      {isWhatIf && <WhatIfNote />}
      <Payload value={approval.input} previewLength={4000} />
      <DecisionControls
        approvalId={approval.id}
        tool={tool}
        isWhatIf={isWhatIf}
        outcome={outcome}
      />
    </article>
  );
}

/** A turn that its own framework interrupted, which turnlog cannot resume. */
export function PausedTurnCard({ turn }: { turn: Schemas["PausedTurn"] }) {
  return (
    <article className="panel request" aria-label={`Paused turn of ${turn.conversation_id}`}>
      <h3>
        {turn.agent_id} is paused
        {turn.tools.length > 0 && (
          <>
            {" "}
            before calling <code>{turn.tools.join(", ")}</code>
          </>
        )}
      </h3>
      <p className="about">
        <TurnLink item={turn} />
        <span>
          Started <Time value={turn.created_at} />
        </span>
        {turn.what_if && <span>What-if run</span>}
      </p>
      <p className="hint">
        Its own framework paused it. Approve or decline it in the agent's application.
      </p>
    </article>
  );
}
