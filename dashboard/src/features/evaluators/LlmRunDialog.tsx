// Starts an LLM evaluator's run, after showing its cost.

import { useState } from "react";
import { Dialog } from "@/components/Dialog";
import { QueryView } from "@/components/Feedback";
import { Field, Form, SubmitButton } from "@/components/Form";
import { formatCount } from "@/lib/format";
import { buildDefinition, createDraft } from "./draft";
import { type Evaluator, startRun } from "./evaluators";
import { formatEstimatedCost, useEstimate } from "./useEstimate";

const DEFAULT_LIMIT = 100;

interface LlmRunDialogProps {
  agentId: string;
  evaluator: Evaluator;
  onClose: () => void;
}

export function LlmRunDialog({ agentId, evaluator, onClose }: LlmRunDialogProps) {
  const { name, scope } = evaluator;
  const [limitText, setLimitText] = useState(String(DEFAULT_LIMIT));
  const query = useEstimate(agentId, buildDefinition(createDraft("llm", evaluator)));
  const count = Math.max(0, Math.min(Number(limitText), query.data?.stored_count ?? 0));
  return (
    <Dialog title={`Run ${name}`} onClose={onClose}>
      <Form
        className="stack"
        onSubmit={() => startRun(agentId, name, Number(limitText)).then(onClose)}
      >
        <Field
          label={`Max ${scope}s (newest first)`}
          hint="A run ignores the sample rate, and stays within the daily limits."
          name="limit"
          type="number"
          min={1}
          required
          data-autofocus
          value={limitText}
          onChange={(event) => setLimitText(event.target.value)}
        />
        <QueryView query={query}>
          {({ cents_per_subject: cents }) => (
            <p role="status">
              {`Estimated cost of ${formatCount(count, scope)}: `}
              <strong>{formatEstimatedCost(cents == null ? null : cents * count)}</strong>
            </p>
          )}
        </QueryView>
        <div className="actions end">
          <SubmitButton disabled={!count}>{`Score ${formatCount(count, scope)}`}</SubmitButton>
        </div>
      </Form>
    </Dialog>
  );
}
