import { useId } from "react";
import { Field } from "@/components/Form";
import { useScoreNames } from "@/features/search/scoreNames";

interface ScoreNameFieldProps {
  /** The agent whose scores are suggested, or null if it has sent nothing yet. */
  agentId: string | null;
  defaultValue: string;
}

/** Free text, because an alert may be set up before its score has been sent. */
export function ScoreNameField({ agentId, defaultValue }: ScoreNameFieldProps) {
  const listId = useId();
  const scores = useScoreNames(agentId ?? "", agentId !== null);
  return (
    <>
      <Field
        label="Score"
        name="score_name"
        list={listId}
        defaultValue={defaultValue}
        hint="The score named verdict is the share of turns marked right."
        required
      />
      <datalist id={listId}>
        {scores.map(({ name, mean }) => mean != null && <option key={name} value={name} />)}
      </datalist>
    </>
  );
}
