import { type ReactNode, useState } from "react";
import type { Schemas } from "@/api/client";
import { Payload } from "@/components/Payload";
import { useApprovalOutcomes } from "./approvalQuery";
import { DecisionControls } from "./DecisionControls";
import { WhatIfNote } from "./WhatIfNote";

type Call = Schemas["OutlineCall"];

const isUndecided = (call: Call) => call.status === "pending" && !call.decision;

function PausedCall({
  call,
  note,
  children,
}: {
  call: Call;
  note?: ReactNode;
  children: ReactNode;
}) {
  return (
    // biome-ignore lint/a11y/useSemanticElements: a fieldset cannot shrink below its content
    <div className="notice warn stack" role="group" aria-label={`Approval of ${call.tool}`}>
      <strong>
        Paused before calling <code>{call.tool}</code>
      </strong>
      {note}
      <Payload value={call.input} previewLength={4000} />
      {children}
    </div>
  );
}

/**
 * Returns the calls to display, by approval id. A decided call stays while any other is pending,
 * so that no button shifts under the pointer.
 */
function useDisplayedCalls(callsById: Map<string, Call>): Map<string, Call> {
  const [displayed, setDisplayed] = useState(new Map<string, Call>());
  const undecided = [...callsById].filter(([, call]) => isUndecided(call));
  if (undecided.some(([id]) => !displayed.has(id))) {
    setDisplayed(new Map([...displayed, ...undecided]));
  } else if (!undecided.length && displayed.size) {
    setDisplayed(new Map());
  }
  return displayed;
}

interface ApprovalPanelProps {
  turn: Pick<Schemas["Outline"], "status" | "tool_calls">;
  conversation: Pick<Schemas["ConversationView"], "forked_from">;
}

/** One notice for each paused call of `turn`, as siblings for a `.stack`. Empty if there is none. */
export function ApprovalPanel({ turn, conversation }: ApprovalPanelProps) {
  const isWhatIf = Boolean(conversation.forked_from);
  const callsById = new Map(
    turn.tool_calls.flatMap((call) =>
      call.approval_id ? [[call.approval_id, call] as const] : [],
    ),
  );
  const displayed = useDisplayedCalls(callsById);
  // A call that requested approval again has only its newest approval id.
  const getRecordedOutcome = (id: string) =>
    callsById.has(id) ? callsById.get(id)?.decision : { status: "withdrawn" };
  // The turn does not report that it was deleted, so the approvals are polled as well.
  const outcomes = useApprovalOutcomes([...displayed.keys()], (id) => !getRecordedOutcome(id));
  const interruptedCalls = turn.tool_calls.filter(
    (call) => turn.status === "awaiting_approval" && call.status === "pending" && !call.approval_id,
  );
  return (
    <>
      {[...displayed].map(([id, call], index) => (
        <PausedCall key={id} call={call} note={isWhatIf && <WhatIfNote />}>
          <DecisionControls
            approvalId={id}
            tool={call.tool}
            isWhatIf={isWhatIf}
            outcome={getRecordedOutcome(id) ?? outcomes[index]}
          />
        </PausedCall>
      ))}
      {interruptedCalls.map((call, index) => (
        <PausedCall key={index} call={call}>
          <p>
            The agent's framework paused this run itself, so it is resumed there and not from here.
          </p>
        </PausedCall>
      ))}
    </>
  );
}
