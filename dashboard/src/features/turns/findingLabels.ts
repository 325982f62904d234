import type { Schemas } from "@/api/client";
import { formatLabel } from "@/lib/format";

export const FINDING_LABELS: Record<Schemas["Finding"]["kind"], string> = {
  slow_prep: "Slow prep",
  slow_graph: "Slow graph",
  cost_spike: "Cost spike",
  tool_error: "Tool error",
  tool_loop: "Tool loop",
  weak_retrieval: "Weak retrieval",
  context_growth: "Context growth",
  unsourced_value: "Unsourced value",
  conflicting_sources: "Conflicting sources",
};

/** Returns the display name of a finding's `kind`, which may come from a URL. */
export function getFindingLabel(kind: string): string {
  return Object.hasOwn(FINDING_LABELS, kind)
    ? FINDING_LABELS[kind as keyof typeof FINDING_LABELS]
    : kind && formatLabel(kind);
}
