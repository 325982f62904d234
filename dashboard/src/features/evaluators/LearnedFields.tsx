import { useApi } from "@/api/queries";
import { Field, Options } from "@/components/Form";
import { useDebouncedValue } from "@/lib/useDebouncedValue";
import { type DraftFieldsProps, parseFilter } from "./draft";
import { PASS_THRESHOLD } from "./evaluators";
import { LabelCounts } from "./LabelCounts";

const SOURCE_LABELS = new Map([
  ["verdict", "Operators' verdicts"],
  ["user_feedback", "Users' feedback"],
]);

export function LearnedFields({ agentId, draft, onChange }: DraftFieldsProps) {
  const { labelScore, scope } = draft;
  const debouncedFilter = useDebouncedValue(draft.filter);
  const scores = useApi("/agents/{agentId}/scores", { path: { agentId } }).data?.scores ?? [];
  const scoreNames = scores
    .filter(({ mean, is_derived }) => mean != null && !is_derived)
    .map(({ name }) => name);
  const names = new Set([...SOURCE_LABELS.keys(), ...scoreNames, labelScore]);
  return (
    <>
      <Field
        as="select"
        label="Learn from"
        hint={
          labelScore === "verdict"
            ? "You can add labels after saving: the evaluator's page has a review queue."
            : `A score below ${PASS_THRESHOLD} counts as wrong, and any other as right.`
        }
        name="label_score"
        value={labelScore}
        onChange={(event) => onChange({ labelScore: event.target.value })}
      >
        <Options options={[...names].map((name) => [name, SOURCE_LABELS.get(name) ?? name])} />
      </Field>
      <LabelCounts
        agentId={agentId}
        scope={scope}
        labelScore={labelScore}
        filter={parseFilter(debouncedFilter)}
      />
    </>
  );
}
