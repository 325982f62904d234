import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { formatError } from "@/api/errors";
import { buildTurnPath } from "@/app/links";
import { Cost, isPartlyPriced } from "@/components/Cost";
import { Loading, Notice } from "@/components/Feedback";
import { formatDuration, formatLabel, formatMoney, formatNumber } from "@/lib/format";
import { GRAPH_HINT, getCostCents, PREP_HINT } from "@/lib/turns";
import { CALL_LIST, CHUNK_LIST, ChangePill, ListRow, Row, TextRow } from "./ComparisonRows";
import { fetchTurn, findOriginalTurn, hasSameQuestion } from "./originalTurn";

type Turn = Schemas["Turn"];

function Latency({ turn }: { turn: Turn }) {
  return (
    <>
      {formatDuration(turn.latency_ms)}{" "}
      <span className="muted">
        (<span title={PREP_HINT}>{formatNumber(turn.prep_latency_ms)} prep</span>,{" "}
        <span title={GRAPH_HINT}>{formatNumber(turn.graph_latency_ms)} graph</span>)
      </span>
    </>
  );
}

function renderDelta(
  before: number | null,
  after: number | null,
  format: (value: number) => string,
) {
  if (before == null || after == null) return "–";
  if (format(before) === format(after)) return <ChangePill isSame />;
  const magnitude = Math.abs(after - before);
  const [sign, tone] = after < before ? ["−", "good"] : ["+", "warn"];
  return (
    <span className={`pill ${magnitude < before / 10 ? "plain" : tone}`}>
      {sign + format(magnitude)}
    </span>
  );
}

function ComparisonTable({ original, turn }: { original: Turn; turn: Turn }) {
  const isCostKnown = ![original, turn].some(isPartlyPriced);
  return (
    <section className="comparison" aria-label="What changed">
      <table>
        <thead>
          <tr>
            <th scope="col">
              <span className="unseen">Field</span>
            </th>
            <th scope="col">
              <Link to={buildTurnPath(original)}>Original, turn {original.turn_index}</Link>
            </th>
            <th scope="col">This fork</th>
            <th scope="col">Change</th>
          </tr>
        </thead>
        <tbody>
          {!hasSameQuestion(original, turn) && (
            <TextRow name="Question" before={original.user_message} after={turn.user_message} />
          )}
          {original.status !== turn.status && (
            <Row
              name="Status"
              before={formatLabel(original.status)}
              after={formatLabel(turn.status)}
              change={<ChangePill isSame={false} />}
            />
          )}
          <TextRow
            name="Answer"
            before={original.assistant_response}
            after={turn.assistant_response}
          />
          <ListRow spec={CHUNK_LIST} before={original.retrievals} after={turn.retrievals} />
          <ListRow spec={CALL_LIST} before={original.tool_calls} after={turn.tool_calls} />
          <Row
            name="Latency"
            before={<Latency turn={original} />}
            after={<Latency turn={turn} />}
            change={renderDelta(original.latency_ms, turn.latency_ms, formatDuration)}
          />
          <Row
            name="Cost"
            before={<Cost item={original} />}
            after={<Cost item={turn} />}
            change={
              isCostKnown
                ? renderDelta(getCostCents(original), getCostCents(turn), formatMoney)
                : "–"
            }
          />
        </tbody>
      </table>
    </section>
  );
}

interface ComparisonProps {
  turn: Schemas["Outline"];
  conversation: Schemas["ConversationView"];
}

/** A fork's `turn` beside the original's. Empty unless it is a finished turn of a fork. */
export function Comparison({ turn, conversation }: ComparisonProps) {
  const { id, forked_from: sourceId, replay_id: replayId } = conversation;
  // The fork of a test case names its replay as the source, and has no original.
  const isComparable =
    Boolean(sourceId) &&
    sourceId !== replayId &&
    !["running", "awaiting_approval"].includes(turn.status);
  // Late steps and new prices change these.
  const version = [turn.status, turn.latency_ms, turn.steps.length, getCostCents(turn)];
  const { data, error } = useQuery({
    queryKey: ["comparison", id, turn.id, version],
    queryFn: ({ signal }) =>
      Promise.all([findOriginalTurn(turn, conversation, signal), fetchTurn(id, turn.id, signal)]),
    enabled: isComparable,
    placeholderData: keepPreviousData,
    refetchOnWindowFocus: false,
  });
  if (!isComparable) return null;
  if (!data) {
    if (!error) return <Loading label="Looking for the original turn…" />;
    return <Notice tone="warn">The original turn could not be read: {formatError(error)}</Notice>;
  }
  const [original, fullTurn] = data;
  if (original) return <ComparisonTable original={original} turn={fullTurn} />;
  return (
    <p className="hint">
      The original conversation never asked this, so there is no turn to compare it with.
    </p>
  );
}
