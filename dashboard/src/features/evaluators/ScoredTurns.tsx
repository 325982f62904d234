// An evaluator's lowest-scoring turns, and those whose score contradicts a verdict.

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { buildQuery } from "@/api/queries";
import { buildDebugPath } from "@/app/links";
import { QueryView } from "@/components/Feedback";
import { type Column, Table } from "@/components/Table";
import { RatingPills } from "@/components/Values";
import { formatNumber } from "@/lib/format";
import { ScorePill } from "./EvaluatorFacts";
import {
  buildLowestScoresQuery,
  buildLowScoresPath,
  EVALUATOR_URL,
  type Evaluator,
} from "./evaluators";

const MAX_DISAGREEMENT_COUNT = 20;
const MAX_LOWEST_COUNT = 5;

interface ScoredTurnsProps {
  agentId: string;
  evaluator: Evaluator;
}

function buildColumns(agentId: string): Column<Schemas["LabelledTurn"]>[] {
  return [
    {
      heading: "Turn",
      className: "main",
      render: (turn) => (
        <>
          <div className="line">
            <Link
              className="cover"
              to={buildDebugPath(agentId, turn.conversation_id, { turn: turn.turn_id })}
            >
              {turn.user_message || turn.conversation_id}
            </Link>
          </div>
          <p className="preview">{turn.answer_preview}</p>
        </>
      ),
    },
    { heading: "Score", className: "figure", render: ({ score }) => <ScorePill value={score} /> },
    {
      heading: "Verdict",
      className: "unbroken",
      render: ({ verdict }) => <RatingPills turn={{ verdict }} />,
    },
  ];
}

/** Returns a value that changes when the polled `evaluator` has new scores or labels. */
function getScoresVersion({ version, agreement, coverage, pending }: Evaluator) {
  return [version, agreement, coverage.scored, coverage.mean, pending > 0];
}

export function LowestScores({ agentId, evaluator }: ScoredTurnsProps) {
  const { name } = evaluator;
  const options = buildQuery("/agents/{agentId}/turns", {
    path: { agentId },
    query: { ...buildLowestScoresQuery(name), limit: MAX_LOWEST_COUNT },
  });
  const query = useQuery({
    ...options,
    queryKey: [...options.queryKey, getScoresVersion(evaluator)],
    placeholderData: keepPreviousData,
  });
  return (
    <QueryView query={query}>
      {({ turns }) => {
        if (!turns.length) return <p className="muted">No turn has a score yet.</p>;
        const items = turns.map((row) => ({
          ...row,
          turn_id: row.id,
          score: Number(row.score_values[name]),
        }));
        return (
          <div className="stack tight">
            <Table columns={buildColumns(agentId)} items={items} getKey={(turn) => turn.turn_id} />
            <div className="actions">
              <Link className="button" to={buildLowScoresPath(agentId, name)}>
                All, lowest first
              </Link>
              <Link className="button" to={buildLowScoresPath(agentId, name, { verdict: "none" })}>
                Only those with no verdict
              </Link>
            </div>
          </div>
        );
      }}
    </QueryView>
  );
}

export function Disagreements({ agentId, evaluator }: ScoredTurnsProps) {
  const options = buildQuery(`${EVALUATOR_URL}/disagreements`, {
    path: { agentId, name: evaluator.name },
    query: { limit: MAX_DISAGREEMENT_COUNT },
  });
  const query = useQuery({
    ...options,
    queryKey: [...options.queryKey, getScoresVersion(evaluator)],
    placeholderData: keepPreviousData,
  });
  return (
    <QueryView query={query}>
      {({ turns, total }) =>
        turns.length ? (
          <div className="stack tight">
            <Table columns={buildColumns(agentId)} items={turns} getKey={(turn) => turn.turn_id} />
            {total > turns.length && (
              <p className="hint">{`The ${turns.length} largest of ${formatNumber(total)}.`}</p>
            )}
          </div>
        ) : (
          <p className="muted">No score contradicts a verdict.</p>
        )
      }
    </QueryView>
  );
}
