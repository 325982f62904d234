import type { Schemas } from "@/api/client";

export type Finding = Schemas["Finding"];
type Peaks = Pick<Schemas["Overview"], "latency_ms" | "cost_cents">;

const METRIC_BY_KIND: Partial<Record<Finding["kind"], keyof Peaks>> = {
  slow_prep: "latency_ms",
  slow_graph: "latency_ms",
  cost_spike: "cost_cents",
};

export const isWarning = (finding: Finding) => finding.severity !== "note";

/**
 * Orders `findings` for display. The first `leadingCount` must be visible without a click: the
 * worst warning of each kind, by its metric in `peaks`, and the turn with the most warnings.
 */
export function orderFindings(findings: Finding[], peaks: Peaks) {
  const warnings = findings.filter(isWarning);
  const warningsByTurn = Map.groupBy(warnings, (finding) => finding.turn_id);
  const countWarnings = (finding: Finding) => warningsByTurn.get(finding.turn_id)?.length ?? 0;
  const getMetric = ({ kind, turn_id: turnId }: Finding) => {
    const metric = METRIC_BY_KIND[kind];
    return (metric && peaks[metric].find((peak) => peak.turn_id === turnId)?.value) ?? 0;
  };
  const selectWorst = (group: Finding[]) =>
    group.reduce((worst, finding) =>
      (getMetric(finding) - getMetric(worst) || countWarnings(finding) - countWarnings(worst)) > 0
        ? finding
        : worst,
    );
  const worstTurn = [...warningsByTurn.values()].reduce(
    (worst, group) => (group.length > Math.max(1, worst.length) ? group : worst),
    [],
  );
  const leading = new Set([
    ...[...Map.groupBy(warnings, (finding) => finding.kind).values()].map(selectWorst),
    ...worstTurn,
  ]);
  const getRank = (finding: Finding) => (leading.has(finding) ? 0 : isWarning(finding) ? 1 : 2);
  return {
    ordered: findings.toSorted((a, b) => getRank(a) - getRank(b)),
    leadingCount: leading.size,
  };
}
