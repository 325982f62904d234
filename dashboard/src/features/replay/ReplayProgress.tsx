import type { CSSProperties } from "react";
import { Link } from "react-router";
import { Notice } from "@/components/Feedback";
import { formatCount, formatNumber } from "@/lib/format";
import type { ReplaySummary } from "./replays";

const COUNT_LABELS = [
  ["passed", "passed"],
  ["failed", "failed"],
  ["unchecked", "unchecked"],
  ["error", "could not run"],
  ["running", "running"],
  ["pending", "not started"],
  ["cancelled", "cancelled"],
] as const;

export function ReplayProgress({ replay: { counts, total } }: { replay: ReplaySummary }) {
  const countByTone = {
    good: counts.passed,
    bad: counts.failed + counts.error,
    warn: counts.unchecked,
    busy: counts.running + counts.awaiting_approval,
  };
  return (
    <div className="progress">
      <div
        className="progress-bar"
        role="progressbar"
        aria-label="Cases ended"
        aria-valuemax={total}
        aria-valuenow={countByTone.good + countByTone.bad + countByTone.warn}
      >
        {Object.entries(countByTone).map(([tone, count]) => (
          <span key={tone} className={tone} style={{ "--share": count / total } as CSSProperties} />
        ))}
      </div>
      <p className="hint">
        {COUNT_LABELS.filter(([status]) => counts[status])
          .map(([status, label]) => `${formatNumber(counts[status])} ${label}`)
          .join(" · ")}
      </p>
      {counts.awaiting_approval > 0 && (
        <Notice tone="warn">
          {formatCount(counts.awaiting_approval, "case")} cannot continue until a tool call is
          decided. <Link to="/inbox">Open the inbox</Link>
        </Notice>
      )}
    </div>
  );
}
