// The contents of the rows in the list of steps.

import { memo } from "react";
import { Icon } from "@/components/Icon";
import { Highlighted } from "@/components/Payload";
import { StatusPill } from "@/components/Values";
import { formatCount, formatDuration, formatLabel, formatMoney, formatNumber } from "@/lib/format";
import type { OutlineStep } from "./outlineQuery";
import { hasFailed, type RepeatGroup } from "./stepOrder";

interface StepCellsProps {
  step: OutlineStep;
  title: string;
  /** The part of a payload that matches `searchText`. */
  excerpt?: string;
  searchText: string;
}

export const StepCells = memo(function StepCells({
  step,
  title,
  excerpt,
  searchText,
}: StepCellsProps) {
  const usage = [
    step.tokens_used != null && `${formatNumber(step.tokens_used)} tokens`,
    step.cost_cents != null && formatMoney(step.cost_cents),
  ];
  // The result is a separate element, so that a long input cannot push it out of the row.
  const arrowIndex = step.gist.lastIndexOf(" → ");
  const subject = arrowIndex < 0 ? step.gist : step.gist.slice(0, arrowIndex);
  const result = step.gist.slice(subject.length + 1);
  return (
    <>
      <span className="name" title={`${title}\n${step.gist}`.trim()}>
        <span className="step-kind">{step.kind === "other" ? "step" : step.kind}</span>
        {(step.kind !== "model" || !step.gist) && <span className="words called">{title}</span>}
        {step.changed?.map((part) => (
          <span key={part} className="pill warn">{`${formatLabel(part)} changed`}</span>
        ))}
        {step.status !== "ok" && step.status !== "error" && <StatusPill status={step.status} />}
        {hasFailed(step) && (
          <span className="failed">
            <Icon name="alert" />
            <span className="unseen">Error</span>
          </span>
        )}
        {subject && <span className="words gist">{subject}</span>}
        {result && <span className="words ending">{result}</span>}
      </span>
      <span className="usage">{usage.filter(Boolean).join(" · ")}</span>
      <span className="took">{step.latency_ms != null && formatDuration(step.latency_ms)}</span>
      <span className="track">
        <i />
      </span>
      {excerpt && (
        <span className="words excerpt">
          <Highlighted text={excerpt} highlight={searchText} />
        </span>
      )}
    </>
  );
});

export function RepeatCells({ group: { iterationCount, nodes } }: { group: RepeatGroup }) {
  const stepCount = nodes.length / iterationCount;
  const errorCount = nodes.filter(({ step }) => hasFailed(step)).length;
  return (
    <span className="name">
      <Icon name="right" />
      {`The ${stepCount === 1 ? "step" : `${stepCount} steps`} above, ${formatCount(iterationCount, "more time")}`}
      {errorCount > 0 && <span className="pill bad">{formatCount(errorCount, "error")}</span>}
    </span>
  );
}
