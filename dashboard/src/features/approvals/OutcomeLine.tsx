import { StatusPill } from "@/components/Values";

/** How an approval ended: an approval itself, or the `decision` of a tool call. */
export interface ApprovalOutcome {
  status: string;
  decided_by_name?: string | null;
  reason?: string | null;
}

const EXPLANATION_BY_STATUS: Record<string, string> = {
  withdrawn: "The agent stopped waiting, so the call did not run.",
  expired: "Nobody decided in 24 hours, so the call did not run.",
  deleted: "Its conversation was deleted or has expired.",
};

export function OutcomeLine({ outcome }: { outcome: ApprovalOutcome }) {
  const { status, decided_by_name: name, reason } = outcome;
  const explanation = EXPLANATION_BY_STATUS[status] ?? (name && `by ${name}`);
  return (
    <p className="outcome">
      <StatusPill status={status} />
      {explanation && <span>{explanation}</span>}
      {reason && <q>{reason}</q>}
    </p>
  );
}
