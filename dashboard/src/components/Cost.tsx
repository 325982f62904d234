// Costs, and what to do about a part that has no price.

import { Link } from "react-router";
import { buildAgentPath } from "@/app/links";
import { formatMoney } from "@/lib/format";

// How `unpriced_models` marks a tool that a model's provider runs.
const TOOL_PREFIX = "tool:";

/** A turn or a conversation. */
export interface Priced {
  agent_id: string;
  cost_cents?: number | null;
  settled_cost_cents?: number | null;
  unpriced_models?: string[];
  total_only_models?: string[];
}

export function isPartlyPriced(item: Priced): boolean {
  return item.settled_cost_cents == null && Boolean(item.unpriced_models?.length);
}

/** Returns the unpriced models that a price in Settings would fix. */
export function getPriceableModels({ unpriced_models = [], total_only_models }: Priced): string[] {
  return unpriced_models.filter(
    (model) => !model.startsWith(TOOL_PREFIX) && !total_only_models?.includes(model),
  );
}

/** The billed cost if it is known, or else the estimate. */
export function Cost({ item }: { item: Priced }) {
  const billedCents = item.settled_cost_cents;
  return billedCents == null ? <CostEstimate item={item} /> : formatMoney(billedCents);
}

export function CostEstimate({ item: { cost_cents: cents, unpriced_models } }: { item: Priced }) {
  if (!unpriced_models?.length) return formatMoney(cents);
  const extent = cents == null ? "" : "all or part of ";
  return (
    <span title={`No price for ${extent}${unpriced_models.join(", ")}`}>
      {cents == null ? <small>no price</small> : `≥ ${formatMoney(cents)}`}
    </span>
  );
}

export function PriceLink({ item, model, label }: { item: Priced; model: string; label?: string }) {
  return (
    <Link
      to={buildAgentPath(item.agent_id, "/configure", { model })}
      title={`No price for ${getPriceableModels(item).join(", ")}`}
    >
      {label ?? model}
    </Link>
  );
}

export function TotalOnlyHint({ item: { total_only_models: models } }: { item: Priced }) {
  if (!models?.length) return null;
  return (
    <p className="hint total-only">
      {models.join(", ")} reported only a token total, so setting a price cannot help. Have the
      agent send input and output tokens, or the cost itself.
    </p>
  );
}

export function UnpricedToolHint({ item: { agent_id, unpriced_models = [] } }: { item: Priced }) {
  const tools = unpriced_models
    .filter((name) => name.startsWith(TOOL_PREFIX))
    .map((name) => name.slice(TOOL_PREFIX.length));
  if (!tools.length) return null;
  return (
    <p className="hint total-only">
      The provider's fee for {tools.join(", ")} is not known.{" "}
      <Link to={buildAgentPath(agent_id, "/configure")}>Give the tool a price</Link>
    </p>
  );
}
