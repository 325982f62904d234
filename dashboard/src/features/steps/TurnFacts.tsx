// A turn's totals and labels.

import { Fragment } from "react";
import { CostEstimate, getPriceableModels, PriceLink } from "@/components/Cost";
import { Fact } from "@/components/Values";
import { formatDuration, formatMoney, formatNumber, formatTimestamp } from "@/lib/format";
import type { Outline } from "./outlineQuery";

function formatTokens(turn: Outline): string {
  const formatSubset = (count: number | null, kind: string) =>
    count ? ` (${formatNumber(count)} ${kind})` : "";
  return [
    `${formatNumber(turn.input_tokens)} in${formatSubset(turn.cached_input_tokens, "cached")}`,
    `${formatNumber(turn.output_tokens)} out${formatSubset(turn.reasoning_tokens, "reasoning")}`,
  ].join(" · ");
}

export function TurnFacts({ turn }: { turn: Outline }) {
  const durations = Object.entries({
    retrieval: turn.retrieval_ms,
    model: turn.model_ms,
    tools: turn.tool_ms,
  })
    .filter(([, durationMs]) => durationMs > 0)
    .map(([name, durationMs]) => `${name} ${formatDuration(durationMs)}`);
  const priceableModels = getPriceableModels(turn);
  return (
    <dl className="facts">
      <Fact name="Started">{formatTimestamp(turn.created_at)}</Fact>
      {durations.length > 0 && <Fact name="Time spent">{durations.join(" · ")}</Fact>}
      {turn.input_tokens != null && <Fact name="Tokens">{formatTokens(turn)}</Fact>}
      {turn.first_token_ms != null && (
        <Fact name="Time to first token">{formatDuration(turn.first_token_ms)}</Fact>
      )}
      {turn.cost_cents != null && (
        <Fact name="Estimated cost">
          <CostEstimate item={turn} />
        </Fact>
      )}
      {turn.settled_cost_cents != null && (
        <Fact name="Billed">{formatMoney(turn.settled_cost_cents)}</Fact>
      )}
      {priceableModels.length > 0 && (
        <Fact name="No price for">
          {priceableModels.map((model, index) => (
            <Fragment key={model}>
              {index > 0 && ", "}
              <PriceLink item={turn} model={model} />
            </Fragment>
          ))}
        </Fact>
      )}
    </dl>
  );
}

export function TurnLabels({ turn }: { turn: Outline }) {
  const renderPills = (labels: string[]) =>
    labels.map((label) => (
      <span key={label} className="pill plain">
        {label}
      </span>
    ));
  const metadata = Object.entries(turn.metadata).map(([name, value]) => `${name}: ${value}`);
  return (
    <dl className="facts labels">
      {turn.user_id && <Fact name="User">{turn.user_id}</Fact>}
      {turn.release && <Fact name="Release">{turn.release}</Fact>}
      {turn.environment && <Fact name="Environment">{turn.environment}</Fact>}
      {turn.prompt_version && <Fact name="Prompt version">{turn.prompt_version}</Fact>}
      {turn.tags.length > 0 && <Fact name="Tags">{renderPills(turn.tags)}</Fact>}
      {metadata.length > 0 && (
        <Fact name="Metadata">
          {renderPills(metadata)}
          {turn.metadata_truncated && (
            <span className="muted">and more in the steps' attributes</span>
          )}
        </Fact>
      )}
    </dl>
  );
}
