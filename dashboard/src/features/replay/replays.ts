import type { Schemas } from "@/api/client";
import { formatNumber } from "@/lib/format";

export type Replay = Schemas["ReplayView"];
export type ReplaySummary = Schemas["ReplaySummary"];
export type ReplayCase = Schemas["CaseView"];

/** A cancelled replay still waits for the cases that had started. */
export function hasEnded({ status, counts }: Pick<ReplaySummary, "status" | "counts">): boolean {
  return status !== "running" && !counts.running && !counts.awaiting_approval;
}

export function getVerdict({
  status,
  counts,
  total,
}: Pick<ReplaySummary, "status" | "counts" | "total">): [tone: string, label: string] {
  if (status === "running") {
    return counts.awaiting_approval ? ["warn", "Awaiting approval"] : ["busy", "Running"];
  }
  if (status === "cancelled") return ["plain", "Cancelled"];
  if (counts.unchecked === total) return ["warn", `${formatNumber(total)} unchecked`];
  const label = `${formatNumber(counts.passed)} of ${formatNumber(total)} passed`;
  if (!counts.unchecked) return [counts.passed === total ? "good" : "bad", label];
  const tone = counts.failed + counts.error ? "bad" : "warn";
  return [tone, `${label}, ${formatNumber(counts.unchecked)} unchecked`];
}
