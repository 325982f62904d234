// Links to the steps that an LLM evaluator's reason cites.

import { useQuery } from "@tanstack/react-query";
import { Link } from "react-router";
import { request } from "@/api/client";
import { queryClient } from "@/api/queries";
import { buildTurnPath } from "@/app/links";
import { Disclosure } from "@/components/Disclosure";
import { QueryView } from "@/components/Feedback";
import { buildOutlineQuery, type Outline, type OutlineStep } from "@/features/steps/outlineQuery";
import { InPageLink } from "@/features/steps/SourceLink";
import { formatCount } from "@/lib/format";

const MAX_STEP_NAME_LENGTH = 80;
// An evaluator reads at most this many turns of a conversation.
const MAX_TURN_COUNT = 200;

interface CitedStepsProps {
  turn: Outline;
  stepIds: string[];
  onShowStep: (stepId: string) => void;
}

const formatStepName = ({ name }: OutlineStep) => name.slice(0, MAX_STEP_NAME_LENGTH);

/** Loads the turns before `turn`, newest first, until each of `stepIds` is found. */
async function findEarlierSteps(turn: Outline, stepIds: string[], signal: AbortSignal) {
  const { turns } = await request("get", "/agents/conversations/{conversationId}/debug-log", {
    path: { conversationId: turn.conversation_id },
    query: { start: turn.turn_index - 1, reverse: true, limit: MAX_TURN_COUNT },
    signal,
  });
  const found: { turn: Outline; step: OutlineStep }[] = [];
  for (const row of turns) {
    if (found.length >= stepIds.length) break;
    signal.throwIfAborted();
    const { turn: earlier } = await queryClient.fetchQuery(buildOutlineQuery(row));
    const steps = earlier.steps.filter(({ id }) => stepIds.includes(id));
    found.unshift(...steps.map((step) => ({ turn: earlier, step })));
  }
  return found;
}

function EarlierSteps({ turn, stepIds }: Omit<CitedStepsProps, "onShowStep">) {
  const query = useQuery({
    queryKey: ["earlierSteps", turn.conversation_id, turn.id, stepIds],
    queryFn: ({ signal }) => findEarlierSteps(turn, stepIds, signal),
    refetchOnWindowFocus: false,
  });
  return (
    <QueryView query={query}>
      {(found) => (
        <div className="actions">
          {found.map(({ turn: earlier, step }) => (
            <Link key={step.id} className="pill plain" to={buildTurnPath(earlier, step.id)}>
              {`Turn ${earlier.turn_index}: ${formatStepName(step)}`}
            </Link>
          ))}
          {found.length < stepIds.length && (
            <span className="muted">Some cited steps are no longer in this conversation.</span>
          )}
        </div>
      )}
    </QueryView>
  );
}

export function CitedSteps({ turn, stepIds, onShowStep }: CitedStepsProps) {
  const steps = turn.steps.filter(({ id }) => stepIds.includes(id));
  const earlierIds = stepIds.filter((stepId) => !steps.some(({ id }) => id === stepId));
  return (
    <>
      {steps.length > 0 && (
        <div className="actions">
          <span className="muted">Steps cited</span>
          {steps.map((step) => (
            <InPageLink
              key={step.id}
              className="pill plain"
              to={buildTurnPath(turn, step.id)}
              onFollow={() => onShowStep(step.id)}
            >
              {formatStepName(step)}
            </InPageLink>
          ))}
        </div>
      )}
      {earlierIds.length > 0 && turn.turn_index > 0 && (
        <Disclosure summary={`${formatCount(earlierIds.length, "step")} cited in earlier turns`}>
          <EarlierSteps turn={turn} stepIds={earlierIds} />
        </Disclosure>
      )}
    </>
  );
}
