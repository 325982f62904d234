import { useEffect, useEffectEvent, useRef, useState } from "react";
import type { Schemas } from "@/api/client";
import { ErrorBoundary } from "@/components/ErrorBoundary";
import { QueryView } from "@/components/Feedback";
import { Markdown, type MarkdownTree } from "@/components/Markdown";
import { TurnEvaluations } from "@/features/evaluators/TurnEvaluations";
import { ReviewPanel } from "@/features/review/ReviewPanel";
import { formatNumber } from "@/lib/format";
import { AnswerSection } from "./AnswerSection";
import { ArgumentSources } from "./ArgumentSources";
import { HitSection } from "./Hits";
import type { Outline, OutlineState } from "./outlineQuery";
import { RunView } from "./RunView";
import { type Selection, useSelection } from "./selection";
import { ToolCalls } from "./ToolCalls";
import { TurnOverview } from "./TurnOverview";
import { scrollToMark } from "./textRanges";
import { useOutline } from "./useOutline";
import { useSources } from "./useSources";

// With more calls, the list of steps is easier to read than their cards.
const MAX_PROMINENT_CALL_COUNT = 4;
// The card's summary line shows a message up to this length.
const MAX_SHORT_MESSAGE_LENGTH = 70;

export interface TurnDetailProps {
  /** The turn's row in the list. The turn is refetched when a new row disagrees with it. */
  row: Schemas["Row"];
  conversation: Schemas["ConversationView"];
  /** Receives each newer state of the turn, for a card whose row the list no longer loads. */
  onTurnChange?: (turn: Outline) => void;
}

/**
 * An open turn, for the `.turn-body` of a `.turn` card. It loads and streams the turn, and reads
 * the agent's settings, by itself.
 *
 * The selected step is in the URL. Selecting one replaces `turn` and `step` in the query string,
 * and a link to a source pushes them. So the page must open the card that `turn` names after each
 * navigation, Back included. It must not scroll if the URL has a `step`, to which this scrolls,
 * or if the card was open already.
 */
export function TurnDetail({ row, conversation, onTurnChange }: TurnDetailProps) {
  const query = useOutline(row);
  const turn = query.data?.turn;
  const reportTurn = useEffectEvent((latest: Outline) => onTurnChange?.(latest));
  useEffect(() => {
    if (turn) reportTurn(turn);
  }, [turn]);
  return (
    <ErrorBoundary>
      <QueryView query={query}>
        {(outline) => (
          <LoadedTurn outline={outline} conversation={conversation} onScored={query.refetch} />
        )}
      </QueryView>
    </ErrorBoundary>
  );
}

interface LoadedTurnProps {
  outline: OutlineState;
  conversation: Schemas["ConversationView"];
  onScored: () => unknown;
}

function LoadedTurn({ outline: { turn, markdown = {} }, conversation, onScored }: LoadedTurnProps) {
  const controls = useSelection(turn.id);
  const { selection, showStep } = controls;
  const sourcesQuery = useSources(turn);
  const sources = sourcesQuery.data;
  const argumentValues = sources?.values.filter((value) => value.step_id) ?? [];

  const callCount = turn.tool_calls.length;
  const hasManyCalls = callCount > MAX_PROMINENT_CALL_COUNT;
  // Cards that the user may be reading stay expanded when a live run grows past the limit.
  const [hasShownCards, setHasShownCards] = useState(false);
  if (callCount > 0 && !hasManyCalls && !hasShownCards) setHasShownCards(true);

  const message = turn.user_message ?? "";
  const isMessageLong = message.length > MAX_SHORT_MESSAGE_LENGTH || message.includes("\n");
  const isMessageSource = selection.sourceKind === "user" && !selection.stepId;
  const isAnswerOnRight = isMessageLong && hasManyCalls && !turn.retrievals.length;
  const answer = (
    <AnswerSection
      turn={turn}
      tree={markdown.assistant_response}
      sourcesQuery={sourcesQuery}
      controls={controls}
    />
  );
  const callsTitle = (
    <>
      Tool calls <span className="tally">{formatNumber(callCount)}</span>
    </>
  );
  const calls = (
    <ToolCalls turn={turn} isWhatIf={Boolean(conversation.forked_from)} onShowStep={showStep} />
  );
  return (
    <div className="detail">
      <TurnOverview turn={turn} conversation={conversation} onShowStep={showStep} />
      <div className="columns">
        <div className="stack">
          {(isMessageLong || isMessageSource) && (
            <MessageSection
              message={message}
              tree={markdown.user_message}
              selection={isMessageSource ? selection : undefined}
            />
          )}
          {!isAnswerOnRight && answer}
          {callCount > 0 && !hasManyCalls && (
            <section>
              <h3>{callsTitle}</h3>
              {calls}
            </section>
          )}
          {argumentValues.length > 0 && (
            <ArgumentSources turn={turn} values={argumentValues} controls={controls} />
          )}
        </div>
        <div className="stack">
          {isAnswerOnRight && answer}
          {turn.retrievals.length > 0 && (
            <HitSection
              turn={turn}
              usedIndexes={sources?.answer ? sources.followed_hits : undefined}
            />
          )}
        </div>
      </div>
      <TurnEvaluations turn={turn} onShowStep={showStep} />
      <ReviewPanel turn={turn} onSaved={onScored} />
      <RunView turn={turn} controls={controls} />
      {hasManyCalls && (
        <details className="folded many-calls" open={hasShownCards}>
          <summary>{callsTitle}</summary>
          {calls}
        </details>
      )}
    </div>
  );
}

interface MessageSectionProps {
  message: string;
  tree?: MarkdownTree;
  /** Set if the user followed a source to this message. */
  selection?: Selection;
}

function MessageSection({ message, tree, selection }: MessageSectionProps) {
  const ref = useRef<HTMLElement>(null);
  useEffect(() => {
    if (selection && !scrollToMark(ref.current, selection.highlight ?? "")) {
      ref.current?.scrollIntoView({ block: "nearest" });
    }
  }, [selection]);
  return (
    <section className="user-message" ref={ref}>
      <h3>Message</h3>
      <Markdown value={message} tree={tree} previewLength={500} highlight={selection?.highlight} />
    </section>
  );
}
