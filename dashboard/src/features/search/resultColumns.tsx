import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { buildTurnPath } from "@/app/links";
import { Cost } from "@/components/Cost";
import type { Column } from "@/components/Table";
import { RatingPills, StatusPill, Time } from "@/components/Values";
import { getFindingLabel } from "@/features/turns/findingLabels";
import { formatCount, formatDuration, formatNumber } from "@/lib/format";
import { type Filters, parseScoreName } from "./filters";
import { listScoreValues, ScoreValues } from "./ScoreValues";

type FoundTurn = Schemas["FoundTurn"];

const FIELD_LABELS = {
  message: "Message",
  answer: "Answer",
  tools: "Tool call",
  errors: "Error",
  hits: "Retrieved",
};

function MatchSnippet({ field, text, start, end }: Schemas["Match"]) {
  // `start` and `end` count code points, not UTF-16 units.
  const characters = [...text];
  const sliceText = (from: number, to?: number) => characters.slice(from, to).join("");
  return (
    <p className="snippet">
      <span className="where">{FIELD_LABELS[field]}</span>
      {sliceText(0, start)}
      <mark>{sliceText(start, end)}</mark>
      {sliceText(end)}
    </p>
  );
}

function TurnSummary({ turn }: { turn: FoundTurn }) {
  const { status, tool_error_count: errorCount, match, answer_preview: answer } = turn;
  return (
    <>
      <div className="line">
        <Link className="cover" to={buildTurnPath(turn)}>
          {turn.user_message || "No message recorded"}
        </Link>
        {status !== "succeeded" && <StatusPill status={status} />}
        {errorCount > 0 && (
          <StatusPill status="error">{formatCount(errorCount, "tool error")}</StatusPill>
        )}
        <RatingPills turn={turn} />
        {turn.findings
          .filter((kind) => kind !== "tool_error" || !errorCount)
          .map((kind) => (
            <span key={kind} className="pill warn">
              {getFindingLabel(kind)}
            </span>
          ))}
      </div>
      {match ? <MatchSnippet {...match} /> : answer && <p className="snippet one-line">{answer}</p>}
      <p className="whereabouts">
        <span className="preview">{`${turn.conversation_id} · turn ${turn.turn_index}`}</span>
        {[turn.user_id, turn.release, turn.environment].map(
          (label, index) => label && <span key={index}>{label}</span>,
        )}
      </p>
    </>
  );
}

const COLUMNS: Column<FoundTurn>[] = [
  { heading: "Turn", className: "main", render: (turn) => <TurnSummary turn={turn} /> },
  { heading: "Model", className: "clipped optional", render: (turn) => turn.model ?? "–" },
  {
    heading: "Latency",
    className: "figure optional",
    render: (turn) => formatDuration(turn.latency_ms),
  },
  {
    heading: "Tokens",
    className: "figure optional",
    render: (turn) => formatNumber(turn.tokens_used),
  },
  { heading: "Cost", className: "figure", render: (turn) => <Cost item={turn} /> },
  {
    heading: "Time",
    className: "figure optional",
    render: (turn) => <Time value={turn.created_at} />,
  },
];

/** Adds a column of scores if one of `turns` has any. Those in `sort` or `filters` come first. */
export function listResultColumns(turns: FoundTurn[], filters: Filters, sort = "") {
  const selectedNames = [sort, ...Object.keys(filters)]
    .flatMap((name) => parseScoreName(name) ?? [])
    .concat(filters.score ?? []);
  if (!turns.some((turn) => listScoreValues(turn, selectedNames).length)) return COLUMNS;
  return COLUMNS.toSpliced(1, 0, {
    heading: "Scores",
    className: selectedNames.length ? "score-values" : "score-values optional",
    render: (turn) => <ScoreValues turn={turn} selectedNames={selectedNames} />,
  });
}
