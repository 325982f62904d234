// The conversation's totals, and its latency and cost by turn.

import { request, type Schemas } from "@/api/client";
import { ActionButton } from "@/components/Buttons";
import {
  Cost,
  getPriceableModels,
  PriceLink,
  TotalOnlyHint,
  UnpricedToolHint,
} from "@/components/Cost";
import { Fact } from "@/components/Values";
import { CONVERSATION_URL, type Conversation } from "@/features/conversations/ConversationView";
import { formatDuration, formatMoney, formatNumber } from "@/lib/format";
import type { Finding } from "./findingOrder";
import { TurnBars } from "./TurnBars";
import type { Row, TurnListState } from "./useTurnList";

/** Returns the first turn with `status` after `current`, loaded or not. It wraps around. */
async function findNextTurn(conversationId: string, status: Row["status"], current?: Row) {
  let first: Row | undefined;
  let cursor: string | null = null;
  do {
    const page: Schemas["DebugLog"] = await request("get", `${CONVERSATION_URL}/debug-log`, {
      path: { conversationId },
      query: { cursor, limit: 500 },
    });
    const matches = page.turns.filter((row) => row.status === status);
    const next = matches.find(
      (row) => current?.status !== status || row.turn_index > current.turn_index,
    );
    if (next) return next;
    first ??= matches[0];
    cursor = page.next_cursor;
  } while (cursor);
  return first;
}

interface TotalsProps {
  conversation: Conversation;
  overview?: Schemas["Overview"];
  findings: Finding[];
  turnList: TurnListState;
}

export function Totals({ conversation, overview, findings, turnList }: TotalsProps) {
  const { failed_turn_count: failedCount, pending_approval_count: pendingCount } = conversation;
  const [unpricedModel] = getPriceableModels(conversation);
  const getFlaggedIds = (...kinds: Finding["kind"][]) =>
    new Set(findings.filter(({ kind }) => kinds.includes(kind)).map(({ turn_id }) => turn_id));
  async function openNextTurn(status: Row["status"]) {
    const row = await findNextTurn(conversation.id, status, turnList.currentRow);
    if (row) await turnList.openTurn(row.id);
  }
  // A bar does not know whether its own turn lacks a price.
  const costPrefix = conversation.unpriced_models?.length ? "≥ " : "";
  return (
    <section className="panel totals" aria-label="Totals">
      <dl>
        <Fact name="Cost">
          <Cost item={conversation} />
          {unpricedModel && (
            <PriceLink item={conversation} model={unpricedModel} label="Set a price" />
          )}
        </Fact>
        <Fact name="Tokens">{formatNumber(conversation.tokens_used)}</Fact>
        <Fact name="Median latency">{formatDuration(overview?.median_latency_ms)}</Fact>
        <Fact name="Failed">
          {failedCount ? (
            <ActionButton
              className="link erred"
              title="Open the next failed turn"
              onAction={() => openNextTurn("failed")}
            >
              {formatNumber(failedCount)}
            </ActionButton>
          ) : (
            "0"
          )}
        </Fact>
        {Boolean(pendingCount) && (
          <Fact name="Pending approvals">
            <ActionButton
              className="link outlier"
              title="Open the next turn awaiting approval"
              onAction={() => openNextTurn("awaiting_approval")}
            >
              {formatNumber(pendingCount)}
            </ActionButton>
          </Fact>
        )}
      </dl>
      <TotalOnlyHint item={conversation} />
      <UnpricedToolHint item={conversation} />
      {overview && overview.latency_ms.length > 1 && (
        <>
          <TurnBars
            title="Latency"
            peaks={overview.latency_ms}
            median={overview.median_latency_ms}
            turnsPerBar={overview.turns_a_point}
            flaggedIds={getFlaggedIds("slow_prep", "slow_graph")}
            formatValue={formatDuration}
            onOpenTurn={turnList.openTurn}
          />
          <TurnBars
            title="Cost"
            peaks={overview.cost_cents}
            median={overview.median_cost_cents}
            turnsPerBar={overview.turns_a_point}
            flaggedIds={getFlaggedIds("cost_spike")}
            formatValue={(cents) => costPrefix + formatMoney(cents)}
            onOpenTurn={turnList.openTurn}
          />
        </>
      )}
    </section>
  );
}
