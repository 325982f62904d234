import { formatError } from "@/api/errors";
import { useApi } from "@/api/queries";
import { Loading, Notice } from "@/components/Feedback";
import { Field } from "@/components/Form";
import { Fact } from "@/components/Values";
import { formatCount, formatNumber } from "@/lib/format";
import { buildDefinition, type DraftFieldsProps } from "./draft";
import { formatEstimatedCost, useEstimate } from "./useEstimate";

function TemplateButtons({ draft, onChange }: DraftFieldsProps) {
  const templates = useApi("/evaluator-templates").data?.templates ?? [];
  const hasTypedName = draft.name && !templates.some(({ name }) => name === draft.name);
  return (
    <div className="actions">
      <span className="muted">Templates</span>
      {templates.map(({ name, title, instructions, scope }) => (
        <button
          key={name}
          type="button"
          aria-pressed={instructions === draft.instructions}
          onClick={() =>
            onChange({ instructions, scope, name: draft.saved || hasTypedName ? draft.name : name })
          }
        >
          {title}
        </button>
      ))}
    </div>
  );
}

export function LlmFields(props: DraftFieldsProps) {
  const { draft, onChange } = props;
  return (
    <>
      <TemplateButtons {...props} />
      <Field
        as="textarea"
        label="Question"
        hint="The model answers with a score from 0 (worst) to 1 (best). Say what earns each."
        name="instructions"
        rows={4}
        required
        spellCheck
        dir="auto"
        value={draft.instructions}
        onChange={(event) => onChange({ instructions: event.target.value })}
      />
      <div className="field-row">
        <Field
          label="Sample rate (%)"
          name="sample_rate"
          type="number"
          min={0}
          max={100}
          step="any"
          required
          value={draft.samplePercent}
          onChange={(event) => onChange({ samplePercent: event.target.value })}
        />
        <Field
          label="Max calls per day"
          name="daily_limit"
          type="number"
          min={0}
          required
          value={draft.dailyLimit}
          onChange={(event) => onChange({ dailyLimit: event.target.value })}
        />
        <Field
          label="Daily budget ($)"
          hint="Optional. Days are in UTC."
          name="daily_budget_cents"
          type="number"
          min={0}
          step="any"
          value={draft.dailyBudgetDollars}
          onChange={(event) => onChange({ dailyBudgetDollars: event.target.value })}
        />
      </div>
    </>
  );
}

export function LlmEstimate({ agentId, draft }: Omit<DraftFieldsProps, "onChange">) {
  const hasQuestion = Boolean(draft.instructions.trim());
  const query = useEstimate(agentId, buildDefinition(draft), hasQuestion);
  if (!hasQuestion) return <p className="hint">Enter a question to see its estimated cost.</p>;
  if (query.error) return <Notice tone="warn">No estimate: {formatError(query.error)}</Notice>;
  if (!query.data) return <Loading label="Estimating the cost…" />;
  const estimate = query.data;
  return (
    <>
      <dl className="facts">
        <Fact name="Cost per day">{formatEstimatedCost(estimate.cents_per_day)}</Fact>
        <Fact name={`Cost per ${draft.scope}`}>
          {formatEstimatedCost(estimate.cents_per_subject)}
        </Fact>
        <Fact name={`Tokens per ${draft.scope}`}>{formatNumber(estimate.tokens_per_subject)}</Fact>
        <Fact name="Model">{estimate.model ?? "None configured"}</Fact>
      </dl>
      <p className="hint">
        {`Estimated from recent traffic: ${formatCount(Math.round(estimate.subjects_per_day), draft.scope)} a day before sampling.`}
        {estimate.model &&
          estimate.tokens_per_subject > 0 &&
          estimate.cents_per_subject == null &&
          " The model has no price. Add one in the agent's settings."}
      </p>
    </>
  );
}
