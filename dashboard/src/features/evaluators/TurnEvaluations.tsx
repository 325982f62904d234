// The evaluators' scores of an open turn, each with its evidence.

import { useQuery } from "@tanstack/react-query";
import { Link } from "react-router";
import { request, type Schemas } from "@/api/client";
import { formatError } from "@/api/errors";
import { buildEvaluatorPath } from "@/app/links";
import { Payload } from "@/components/Payload";
import {
  getTurnPathIds,
  isUnfinished,
  type Outline,
  TURN_URL,
} from "@/features/steps/outlineQuery";
import { formatLabel } from "@/lib/format";
import { CitedSteps } from "./CitedSteps";
import { formatType, ScorePill } from "./EvaluatorFacts";

const EVALUATIONS_URL = `${TURN_URL}/evaluations` as const;
const MIN_VISIBLE_WEIGHT = 0.01;

interface TurnEvaluationsProps {
  turn: Outline;
  onShowStep: (stepId: string) => void;
}

function FeatureList({ title, features }: { title: string; features: Schemas["Feature"][] }) {
  if (!features.length) return null;
  return (
    <div className="actions">
      <span className="muted">{title}</span>
      <ul className="actions features" aria-label={title}>
        {features.map(({ kind, name, weight }, index) => (
          <li key={index} className={`pill ${weight < 0 ? "bad" : "good"}`}>
            {`${formatLabel(kind)}: ${name} (${weight < 0 ? "−" : "+"}${Math.abs(weight).toFixed(2)})`}
          </li>
        ))}
      </ul>
    </div>
  );
}

function EvaluationItem({
  evaluation,
  turn,
  onShowStep,
}: TurnEvaluationsProps & { evaluation: Schemas["Evaluation"] }) {
  const { name, value, reason, error, features, step_ids: stepIds } = evaluation;
  return (
    <li className="remark">
      <p>
        <Link to={buildEvaluatorPath(turn.agent_id, name)}>{name}</Link>
        <ScorePill value={value} />
        <span className="muted">{formatType(evaluation)}</span>
      </p>
      {error && <p className="erred">{error}</p>}
      {reason && <Payload value={reason} isProse />}
      <CitedSteps turn={turn} stepIds={stepIds} onShowStep={onShowStep} />
      <FeatureList
        title="Lowered by"
        features={features.filter(({ weight }) => weight <= -MIN_VISIBLE_WEIGHT)}
      />
      <FeatureList
        title="Raised by"
        features={features.filter(({ weight }) => weight >= MIN_VISIBLE_WEIGHT)}
      />
    </li>
  );
}

export function TurnEvaluations({ turn, onShowStep }: TurnEvaluationsProps) {
  const path = getTurnPathIds(turn);
  const { data, error } = useQuery({
    // An LLM evaluator's result arrives as a stored score.
    queryKey: [EVALUATIONS_URL, path, turn.scores.length],
    queryFn: ({ signal }) => request("get", EVALUATIONS_URL, { path, signal }),
    placeholderData: (previous) => previous,
    enabled: !isUnfinished(turn),
  });
  if (error && !data) {
    return (
      <p className="hint">{`Evaluators' scores could not be loaded: ${formatError(error)}`}</p>
    );
  }
  if (!data?.evaluations.length) return null;
  return (
    <section className="evaluations" aria-label="Evaluators">
      <h3>Evaluators</h3>
      <ul className="remarks">
        {data.evaluations.map((evaluation) => (
          <EvaluationItem
            key={evaluation.name}
            evaluation={evaluation}
            turn={turn}
            onShowStep={onShowStep}
          />
        ))}
      </ul>
    </section>
  );
}
