// The results of an unsaved definition on the newest turns.

import { useQuery } from "@tanstack/react-query";
import { Link } from "react-router";
import type { Schemas } from "@/api/client";
import { formatError, hasStatus } from "@/api/errors";
import { buildQuery } from "@/api/queries";
import { buildDebugPath } from "@/app/links";
import { Loading, Notice } from "@/components/Feedback";
import { Icon } from "@/components/Icon";
import { Payload } from "@/components/Payload";
import { ScorePill } from "./EvaluatorFacts";

const POLL_INTERVAL_MS = 1000;

interface TrialProps {
  agentId: string;
  /** The response that started the trial. */
  started: Schemas["EvaluatorTrial"];
  /** Whether the form has changed since. */
  isOutdated: boolean;
}

export function Trial({ agentId, started, isOutdated }: TrialProps) {
  const path = { agentId, id: started.id ?? "" };
  const { data, error } = useQuery({
    ...buildQuery("/agents/{agentId}/evaluator-trials/{id}", { path }),
    enabled: started.status === "running",
    refetchInterval: ({ state }) =>
      state.data?.trial.status !== "done" && !hasStatus(state.error, 404) && POLL_INTERVAL_MS,
  });
  const { results } = data?.trial ?? started;
  return (
    <section className="stack tight" aria-label="Trial results" aria-live="polite">
      <h3>Trial results</h3>
      {isOutdated && <p className="hint">The definition has changed since this trial.</p>}
      {error && <Notice tone="warn">{formatError(error)}</Notice>}
      {!results.length && <p className="muted">No stored turn matches the filter.</p>}
      {results.map((result) => (
        <article key={result.turn_id} className="card">
          <header>
            {result.status === "done" && <ScorePill value={result.value} />}
            <Link
              to={buildDebugPath(agentId, result.conversation_id, {
                turn: result.turn_id,
              })}
              target="_blank"
            >
              {result.user_message || result.conversation_id}
              <Icon name="external" />
            </Link>
          </header>
          <p className="preview">{result.answer_preview}</p>
          {result.status === "pending" && <Loading label="Scoring…" />}
          {result.error && <p className="erred">{result.error}</p>}
          {result.reason && <Payload value={result.reason} isProse />}
        </article>
      ))}
    </section>
  );
}
