// One turn: a row of metrics that opens onto its detail.

import { useQuery } from "@tanstack/react-query";
import { type CSSProperties, type MouseEvent, memo, type Ref, useState } from "react";
import type { Schemas } from "@/api/client";
import { CostEstimate } from "@/components/Cost";
import { ErrorBoundary } from "@/components/ErrorBoundary";
import { QueryView } from "@/components/Feedback";
import { Icon } from "@/components/Icon";
import { RatingPills, StatusPill } from "@/components/Values";
import type { Conversation } from "@/features/conversations/ConversationView";
import type { TurnDetailProps } from "@/features/steps/TurnDetail";
import { formatCount, formatDuration, formatMoney, formatNumber } from "@/lib/format";
import { GRAPH_HINT, PREP_HINT } from "@/lib/turns";
import { type Finding, isWarning } from "./findingOrder";
import { turnDetailQuery } from "./turnDetailQuery";
import type { Row } from "./useTurnList";

const MAX_MESSAGE_LENGTH = 500;

const formatPhase = (ms: number) => (ms < 10_000 ? formatNumber(ms) : formatDuration(ms));
const renderUnit = (unit: string) => <span className="unit">{` ${unit}`}</span>;

function TurnCost({ row }: { row: Row }) {
  if (row.settled_cost_cents == null) return <CostEstimate item={row} />;
  return (
    <>
      <span>
        {formatMoney(row.settled_cost_cents)}
        <small> billed</small>
      </span>
      {row.cost_cents != null && (
        <small className="estimate">
          {" "}
          <CostEstimate item={row} /> est.
        </small>
      )}
    </>
  );
}

function TurnMetrics({ row, findings }: { row: Row; findings: Finding[] }) {
  const { tool_call_count: callCount, tool_error_count: errorCount } = row;
  const markOutlier = (className: string, ...kinds: Finding["kind"][]) =>
    findings.some(({ kind }) => kinds.includes(kind)) ? `${className} outlier` : className;
  return (
    <span className="figures">
      <span className={markOutlier("latency", "slow_prep", "slow_graph")}>
        {formatDuration(row.latency_ms)}
      </span>
      <span className="split" style={{ "--total": row.latency_ms } as CSSProperties}>
        <i className="prep-leg" style={{ flexGrow: row.prep_latency_ms }} title={PREP_HINT} />
        <i style={{ flexGrow: row.graph_latency_ms }} title={GRAPH_HINT} />
      </span>
      <span className={markOutlier("prep", "slow_prep")} title={PREP_HINT}>
        {formatPhase(row.prep_latency_ms)}
        {renderUnit("prep")}
      </span>
      <span className={markOutlier("graph", "slow_graph")} title={GRAPH_HINT}>
        {formatPhase(row.graph_latency_ms)}
        {renderUnit("graph")}
      </span>
      <span className={markOutlier("tokens", "context_growth")}>
        {formatNumber(row.tokens_used)}
        {renderUnit("tokens")}
      </span>
      <span className={markOutlier("cost", "cost_spike")}>
        <TurnCost row={row} />
      </span>
      <span className="model" title={row.model ?? undefined}>
        {row.model ?? "–"}
      </span>
      <span
        className={`tools${errorCount ? " erred" : ""}${callCount ? "" : " zero"}`}
        title={errorCount ? formatCount(errorCount, "error") : undefined}
      >
        {formatNumber(callCount)}
        {renderUnit(callCount === 1 ? "tool call" : "tool calls")}
      </span>
      <span className={markOutlier(row.retrieval_count ? "hits" : "hits zero", "weak_retrieval")}>
        {formatNumber(row.retrieval_count)}
        {renderUnit(row.retrieval_count === 1 ? "hit" : "hits")}
      </span>
    </span>
  );
}

function TurnStatus({ status, hasWarning }: { status: Row["status"]; hasWarning: boolean }) {
  if (status !== "succeeded") return <StatusPill status={status} />;
  const label = hasWarning ? "Answered, with a warning" : "Succeeded";
  return (
    <span className={hasWarning ? "warned" : "succeeded"} title={label}>
      <Icon name={hasWarning ? "alert" : "check"} />
      <span className="unseen">{label}</span>
    </span>
  );
}

function renderFinding(finding: Schemas["Finding"], index: number) {
  // Only a message that loses its "Turn 3" is capitalized. Another may start with a tool's name.
  const text = finding.message.replace(/^Turn \d+ (.)/, (_, first) => first.toUpperCase());
  return (
    <span key={index} className={finding.severity}>
      {isWarning(finding) && <Icon name="alert" />}
      <span>{text}</span>
    </span>
  );
}

function TurnBody(props: TurnDetailProps) {
  const query = useQuery(turnDetailQuery);
  return (
    <div className="turn-body">
      <ErrorBoundary>
        <QueryView query={query}>{({ TurnDetail }) => <TurnDetail {...props} />}</QueryView>
      </ErrorBoundary>
    </div>
  );
}

interface TurnCardProps {
  ref: Ref<HTMLElement>;
  /** The card's index in the list. */
  index: number;
  row: Row;
  conversation: Conversation;
  findings?: Finding[];
  isOpen: boolean;
  /** The list no longer reloads `row`, so the card follows its own detail. */
  isOutsideRange: boolean;
  onToggle: (row: Row) => void;
  onFocus: (turnId: string) => void;
}

export const TurnCard = memo(function TurnCard({ ref, findings = [], ...props }: TurnCardProps) {
  const { isOpen, isOutsideRange } = props;
  const [latestTurn, setLatestTurn] = useState<Partial<Row>>();
  const row = isOutsideRange ? { ...props.row, ...latestTurn } : props.row;
  const hasWarning = findings.some(isWarning);
  function handleClick({ currentTarget }: MouseEvent) {
    // Dragging across a message to copy it also ends in a click.
    const selection = getSelection();
    if (selection && !selection.isCollapsed && currentTarget.contains(selection.anchorNode)) return;
    props.onToggle(row);
  }
  const classNames = [
    "turn",
    isOpen && "open",
    hasWarning && "flagged",
    isOutsideRange && "outside",
  ];
  return (
    <article
      ref={ref}
      className={classNames.filter(Boolean).join(" ")}
      aria-label={`Turn ${row.turn_index}`}
      data-index={props.index}
      data-turn={row.id}
      data-status={row.status}
    >
      <button
        type="button"
        className="turn-row turn-summary"
        aria-expanded={isOpen}
        onClick={handleClick}
        onFocus={() => props.onFocus(row.id)}
      >
        <span className="index">
          <Icon name="right" />
          <span className="unseen">Turn </span>
          {row.turn_index}
        </span>
        <span className="message">
          <TurnStatus status={row.status} hasWarning={hasWarning} />
          <span className={row.user_message ? "words" : "words absent"}>
            {row.user_message?.slice(0, MAX_MESSAGE_LENGTH) || "No message recorded"}
          </span>
          <RatingPills turn={row} />
        </span>
        <TurnMetrics row={row} findings={findings} />
        {row.answer_preview && (
          <span className="answer-preview">
            <span className="unseen">Answer: </span>
            {row.answer_preview}
          </span>
        )}
        {findings.length > 0 && <span className="flags">{findings.map(renderFinding)}</span>}
      </button>
      {isOpen && (
        <TurnBody row={props.row} conversation={props.conversation} onTurnChange={setLatestTurn} />
      )}
    </article>
  );
});
