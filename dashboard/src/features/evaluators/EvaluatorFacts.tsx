// The figures of an evaluator that both its table row and its page show.

import type { Schemas } from "@/api/client";
import { formatCount, formatMoney, formatNumber, formatScore } from "@/lib/format";
import { EVALUATOR_TYPES, type Evaluator, formatPercent, PASS_THRESHOLD } from "./evaluators";
import { getTrustLevel } from "./trust";

export function StatePill({ evaluator: { pending, error } }: { evaluator: Evaluator }) {
  return (
    <>
      {error && <span className="pill warn">Needs attention</span>}
      {pending > 0 && <span className="pill busy">{`${formatNumber(pending)} pending`}</span>}
      {!error && !pending && <span className="pill good">Active</span>}
    </>
  );
}

export function TrustPill({ agreement }: { agreement: Schemas["Agreement"] }) {
  const { label, tone } = getTrustLevel(agreement);
  return <span className={`pill ${tone}`}>{label}</span>;
}

export function ScorePill({ value }: { value: number | null }) {
  if (value == null) return <span className="pill plain">No score</span>;
  return (
    <span className={`pill ${value < PASS_THRESHOLD ? "bad" : "good"}`}>{formatScore(value)}</span>
  );
}

export function formatType({ type, scope }: Pick<Evaluator, "type" | "scope">): string {
  return `${EVALUATOR_TYPES[type].label}, per ${scope}`;
}

export function formatCoverage({ coverage: { scored, total }, scope }: Evaluator): string {
  const share = total ? ` (${formatPercent(scored / total)})` : "";
  return `${formatNumber(scored)} of ${formatCount(total, scope)}${share}`;
}

/** `cents` is null if the model has no price. */
export function formatSpend(cents: number | null | undefined, callCount = 0): string {
  return `${cents == null ? "No price" : formatMoney(cents)}, ${formatCount(callCount, "call")}`;
}
