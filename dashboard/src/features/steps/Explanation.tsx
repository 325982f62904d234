// "Explain this run".

import { useMutation, useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { request, type Schemas } from "@/api/client";
import { formatError, hasStatus } from "@/api/errors";
import { queryClient } from "@/api/queries";
import { buildTurnPath } from "@/app/links";
import { ActionButton } from "@/components/Buttons";
import { Loading, Notice } from "@/components/Feedback";
import { Icon } from "@/components/Icon";
import { Highlighted, Labelled } from "@/components/Payload";
import { getTurnPathIds, type Outline, TURN_URL } from "./outlineQuery";
import { InPageLink } from "./SourceLink";

const EXPLANATION_URL = `${TURN_URL}/explanation` as const;
const MIN_POLL_INTERVAL_MS = 100;
const MAX_POLL_INTERVAL_MS = 3000;

type Response = Schemas["ExplanationAnswer"] | null;
export type ExplanationState = ReturnType<typeof useExplanation>;

const isPending = (response?: Response) => response?.explanation.status === "pending";

/** Loads the stored explanation of `turn`, if any, and polls while one is being written. */
export function useExplanation(turn: Outline) {
  const path = getTurnPathIds(turn);
  const queryKey = [EXPLANATION_URL, { path }, turn.status];
  const query = useQuery<Response>({
    queryKey,
    queryFn: ({ signal }) => {
      // A pending explanation that disappears is an error. Otherwise there may be none.
      const optional = !isPending(queryClient.getQueryData(queryKey));
      return request("get", EXPLANATION_URL, { path, query: { optional }, signal });
    },
    refetchInterval: ({ state }) =>
      isPending(state.data) &&
      !hasStatus(state.error, 404) &&
      Math.min(MIN_POLL_INTERVAL_MS * 1.5 ** state.dataUpdateCount, MAX_POLL_INTERVAL_MS),
    refetchOnWindowFocus: false,
    gcTime: 0,
  });
  const mutation = useMutation({
    mutationFn: () => request("post", EXPLANATION_URL, { path }),
    onSuccess: async (response) => {
      await queryClient.cancelQueries({ queryKey });
      queryClient.setQueryData(queryKey, response);
    },
    networkMode: "always",
  });
  return {
    explanation: query.data?.explanation,
    isWriting: mutation.isPending || (isPending(query.data) && !query.error),
    error: mutation.error ?? (isPending(query.data) ? query.error : null),
    explain: () => mutation.mutate(),
  };
}

interface ExplainButtonProps {
  state: ExplanationState;
  className?: string;
  label?: string;
}

export function ExplainButton({ state, className, label }: ExplainButtonProps) {
  return (
    <ActionButton className={className} onAction={() => state.isWriting || state.explain()}>
      <Icon name="spark" />
      {label ?? "Explain this run"}
    </ActionButton>
  );
}

interface ExplanationProps {
  turn: Outline;
  state: ExplanationState;
  onShowStep: (stepId: string) => void;
}

export function Explanation(props: ExplanationProps) {
  return (
    <div aria-live="polite">
      <ExplanationContent {...props} />
    </div>
  );
}

function ExplanationContent({ turn, state, onShowStep }: ExplanationProps): ReactNode {
  const { explanation, isWriting, error } = state;
  const retryButton = <ExplainButton state={state} className="link" label="Try again" />;
  if (isWriting) {
    return (
      <div className="explanation">
        <Loading label="Reading the trace, with its secrets removed…" />
      </div>
    );
  }
  if (error || explanation?.status === "failed") {
    const reason = hasStatus(error, 404)
      ? "The turn changed while it was being explained."
      : formatError(error ?? explanation?.error);
    return (
      <Notice tone="bad">
        No explanation. {reason} {retryButton}
      </Notice>
    );
  }
  if (!explanation) return null;

  const renderPart = (title: string, text: string | null) =>
    text && (
      <Labelled title={title}>
        <p className="text">
          <Highlighted text={text} />
        </p>
      </Labelled>
    );
  const citedSteps = explanation.step_ids.flatMap(
    (id) => turn.steps.find((step) => step.id === id) ?? [],
  );
  return (
    <section className="explanation stack" aria-label="Explanation">
      {renderPart("What happened", explanation.summary)}
      {renderPart("Diagnosis", explanation.diagnosis)}
      {renderPart("Suggested fix", explanation.suggested_fix)}
      {citedSteps.length > 0 && (
        <Labelled title="Steps cited">
          <div className="actions">
            {citedSteps.map(({ id, name }) => (
              <InPageLink
                key={id}
                className="pill plain"
                to={buildTurnPath(turn, id)}
                onFollow={() => onShowStep(id)}
              >
                {name.slice(0, 80)}
              </InPageLink>
            ))}
          </div>
        </Labelled>
      )}
      <p className="hint">
        {explanation.source === "model"
          ? `Written by ${explanation.model ?? "a model"}, from the trace with its secrets removed.`
          : "Written by rules, not by a model."}
        {explanation.error && (
          <>
            {` The model was not used: ${explanation.error} `}
            {retryButton}
          </>
        )}
      </p>
    </section>
  );
}
