// The list of turns, with its column headings and its controls for order and pagination.

import { useRef } from "react";
import { queryClient } from "@/api/queries";
import { ActionButton } from "@/components/Buttons";
import { Empty } from "@/components/Feedback";
import { Icon } from "@/components/Icon";
import type { Conversation } from "@/features/conversations/ConversationView";
import type { PageRange } from "@/features/conversations/pageRange";
import { TurnJump } from "@/features/conversations/TurnJump";
import { formatCount } from "@/lib/format";
import { GRAPH_HINT, PREP_HINT } from "@/lib/turns";
import type { Finding } from "./findingOrder";
import { TurnCards } from "./TurnCards";
import { turnDetailQuery } from "./turnDetailQuery";
import type { Row, TurnListState } from "./useTurnList";

interface TurnListProps {
  turnList: TurnListState;
  range: PageRange<Row>;
  conversation: Conversation;
  findings: Finding[];
}

function renderHeading(className: string, label?: string, hint?: string) {
  return (
    <span className={`heading ${className}`} aria-hidden title={hint}>
      {label}
    </span>
  );
}

// Runs when the user reaches the list, so that the first click waits only for its turn.
const prefetchDetailCode = () => void queryClient.prefetchQuery(turnDetailQuery);

export function TurnList({ turnList, range, conversation, findings }: TurnListProps) {
  const ref = useRef<HTMLElement>(null);
  const { order, items, total = 0, previous_cursor: hasPrevious, next_cursor: hasNext } = range;
  const isReversed = Boolean(order.reverse);

  async function changeOrder(sort: typeof order.sort, reverse: boolean) {
    await turnList.changeOrder({ sort, reverse: reverse || null });
    if (ref.current && ref.current.getBoundingClientRect().top < 0) ref.current.scrollIntoView();
  }

  /** A second click on Turn reverses the order. On a metric, it restores the order of turns. */
  function renderSorter(className: string, label: string, sort: string | null) {
    const isActive = sort === order.sort;
    return (
      <ActionButton
        className={`sorter ${className}`}
        aria-label={`Sort by ${label.toLowerCase()}`}
        aria-pressed={isActive}
        onAction={() => changeOrder(isActive ? null : sort, isActive && !sort && !isReversed)}
      >
        {label}
        <Icon name="down" />
      </ActionButton>
    );
  }

  // With turns on both sides, the count on each side is unknown.
  const remaining = !(hasPrevious && hasNext) && (
    <span>{formatCount(total - items.length, "more turn")}</span>
  );
  const empty = conversation.forked_from ? (
    <Empty title="No new turns yet">
      Ask above. The turns copied from the original are in the transcript.
    </Empty>
  ) : (
    <Empty title="No turns">They have all expired.</Empty>
  );
  return (
    <section
      ref={ref}
      className={isReversed ? "panel turns reversed" : "panel turns"}
      aria-label="Turns"
      onPointerEnter={prefetchDetailCode}
      onFocus={prefetchDetailCode}
    >
      <h2 className="unseen">Turns</h2>
      {total > 1 && (
        <TurnJump onJump={turnList.openIndex}>
          <ActionButton
            aria-pressed={isReversed}
            onAction={() => changeOrder(order.sort, !isReversed)}
          >
            Reverse order
          </ActionButton>
        </TurnJump>
      )}
      <div className="turn-row headings">
        {renderSorter("index", "Turn", null)}
        {renderHeading("message", "Message")}
        <div className="figures">
          {renderSorter("latency", "Latency", "latency_ms")}
          {renderHeading("split")}
          {renderHeading("prep", "Prep", PREP_HINT)}
          {renderHeading("graph", "Graph", GRAPH_HINT)}
          {renderSorter("tokens", "Tokens", "tokens_used")}
          {renderSorter("cost", "Cost", "cost_cents")}
          {renderHeading("model", "Model")}
          {renderHeading("tools", "Tools")}
          {renderHeading("hits", "Hits")}
        </div>
      </div>
      {hasPrevious && (
        <div className="earlier">
          <ActionButton onAction={() => turnList.loadMore("previous")}>Load previous</ActionButton>
          {remaining}
        </div>
      )}
      {items.length ? (
        <TurnCards turnList={turnList} conversation={conversation} findings={findings} />
      ) : (
        <div className="turn-cards">{empty}</div>
      )}
      {hasNext && (
        <div className="more">
          <ActionButton onAction={() => turnList.loadMore("next")}>Load more</ActionButton>
          {remaining}
        </div>
      )}
    </section>
  );
}
