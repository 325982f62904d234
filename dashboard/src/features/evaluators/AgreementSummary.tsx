import { formatNumber, formatScore } from "@/lib/format";
import { TrustPill } from "./EvaluatorFacts";
import { type Evaluator, formatPercent, PASS_THRESHOLD } from "./evaluators";
import { getTrustLevel } from "./trust";

export function AgreementSummary({ evaluator }: { evaluator: Evaluator }) {
  const { agreement, scope, type, label_score: labelScore } = evaluator;
  const source = labelScore && labelScore !== "verdict" ? `${labelScore} scores` : "verdicts";
  if (!agreement) {
    return <p>{`Not measured yet. It needs more ${source}, on both right and wrong ${scope}s.`}</p>;
  }
  const { auroc, precision, recall, label_count: labelCount } = agreement;
  return (
    <>
      <p>
        <TrustPill agreement={agreement} /> {getTrustLevel(agreement).advice}
      </p>
      <dl className="agreement-figures">
        <dt>{`AUROC ${formatScore(auroc)}`}</dt>
        <dd>{`A wrong ${scope} scores lower than a right one ${formatPercent(auroc)} of the time. Chance is 50%.`}</dd>
        <dt>{`Precision ${formatPercent(precision)}`}</dt>
        <dd>{`The share of ${scope}s scored below ${PASS_THRESHOLD} that are wrong.`}</dd>
        <dt>{`Recall ${formatPercent(recall)}`}</dt>
        <dd>{`The share of wrong ${scope}s that score below ${PASS_THRESHOLD}.`}</dd>
      </dl>
      <p className="hint">
        {`Measured against ${formatNumber(labelCount)} ${source}`}
        {type === "learned" &&
          ", by cross-validation: no conversation is scored by a model that trained on it"}
        .
      </p>
    </>
  );
}
