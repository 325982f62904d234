import { useMemo } from "react";
import type { Schemas } from "@/api/client";
import { ShowMore } from "@/components/Disclosure";
import { GateButton } from "@/features/approvals/GateButton";
import { formatCount } from "@/lib/format";
import { GRAPH_HINT, PREP_HINT } from "@/lib/turns";
import { getFindingLabel } from "./findingLabels";
import { type Finding, isWarning, orderFindings } from "./findingOrder";

const MIN_VISIBLE_COUNT = 4;
const HINTS: Partial<Record<Finding["kind"], string>> = {
  slow_prep: PREP_HINT,
  slow_graph: GRAPH_HINT,
};

/** A finding about an answer does not name its turn. */
function formatMessage({ message, turn_index: index }: Finding): string {
  return message.startsWith(`Turn ${index} `) ? message : `Turn ${index}: ${message}`;
}

interface FindingListProps {
  agentId: string;
  findings: Finding[];
  overview: Schemas["Overview"];
  onOpenTurn: (turnId: string) => void;
}

export function FindingList({ agentId, findings, overview, onOpenTurn }: FindingListProps) {
  const { ordered, leadingCount } = useMemo(
    () => orderFindings(findings, overview),
    [findings, overview],
  );
  if (!findings.length) return null;
  return (
    <section
      className={findings.some(isWarning) ? "panel findings" : "panel findings only-notes"}
      aria-label="Findings"
    >
      <h2 className="unseen">{formatCount(findings.length, "finding")}</h2>
      <ShowMore
        items={ordered}
        noun="findings"
        initialCount={Math.max(MIN_VISIBLE_COUNT, leadingCount)}
      >
        {(finding, index) => (
          <div key={`${index} ${finding.turn_id}`} className={`finding ${finding.severity}`}>
            <button
              type="button"
              title={HINTS[finding.kind]}
              onClick={() => onOpenTurn(finding.turn_id)}
            >
              <span className="kind">{getFindingLabel(finding.kind)}</span>
              <span>{formatMessage(finding)}</span>
            </button>
            {finding.kind === "cost_spike" &&
              finding.culprit_kind === "tool" &&
              finding.culprit && <GateButton agentId={agentId} tool={finding.culprit} />}
          </div>
        )}
      </ShowMore>
    </section>
  );
}
