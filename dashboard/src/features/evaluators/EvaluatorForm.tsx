// Creates or edits an evaluator of any type.

import { useState } from "react";
import { Link, useNavigate } from "react-router";
import { request, type Schemas } from "@/api/client";
import { hasStatus } from "@/api/errors";
import { buildAgentPath, buildEvaluatorPath } from "@/app/links";
import { ActionButton } from "@/components/Buttons";
import { Notice } from "@/components/Feedback";
import { Field, Form, Options, SubmitButton } from "@/components/Form";
import { showToast } from "@/components/Toasts";
import { buildDefinition, createDraft, type Draft } from "./draft";
import {
  cacheEvaluator,
  EVALUATOR_TYPES,
  EVALUATOR_URL,
  type Evaluator,
  type EvaluatorType,
  refetchEvaluators,
} from "./evaluators";
import { LearnedFields } from "./LearnedFields";
import { LlmEstimate, LlmFields } from "./LlmFields";
import { RuleFields } from "./RuleFields";
import { Trial } from "./Trial";

const TYPE_FIELDS = { rule: RuleFields, llm: LlmFields, learned: LearnedFields };
const SCOPE_OPTIONS = [
  ["turn", "Each turn"],
  ["conversation", "Each conversation"],
] as const;

interface EvaluatorFormProps {
  agentId: string;
  type: EvaluatorType;
  /** The stored evaluator, which a colleague may change during the edit. Absent for a new one. */
  latest?: Evaluator;
  isDeleted?: boolean;
}

interface StartedTrial {
  response: Schemas["EvaluatorTrial"];
  draft: Draft;
}

export function EvaluatorForm({ agentId, type, latest, isDeleted }: EvaluatorFormProps) {
  const navigate = useNavigate();
  const [draft, setDraft] = useState(() => createDraft(type, latest));
  const [baseRevision, setBaseRevision] = useState(latest?.revision ?? 0);
  const [trial, setTrial] = useState<StartedTrial>();
  const onChange = (changes: Partial<Draft>) => setDraft({ ...draft, ...changes });
  const name = draft.name.trim();
  const TypeFields = TYPE_FIELDS[draft.type];

  async function startTrial() {
    const options = { path: { agentId }, body: buildDefinition(draft) };
    const { trial: response } = await request(
      "post",
      "/agents/{agentId}/evaluator-trials",
      options,
    );
    setTrial({ response, draft });
  }

  async function saveEvaluator() {
    const body = { ...buildDefinition(draft), revision: isDeleted ? 0 : baseRevision };
    try {
      const { evaluator } = await request("put", EVALUATOR_URL, { path: { agentId, name }, body });
      setBaseRevision(evaluator.revision);
      await cacheEvaluator(agentId, evaluator);
    } catch (error) {
      if (!latest || !hasStatus(error, 409)) throw error;
      await refetchEvaluators();
      throw new Error(`Not saved: ${error.message.replace(/^\w+: /, "")}`);
    }
    showToast("Saved.");
    navigate(buildEvaluatorPath(agentId, name), { replace: true });
  }

  function resolveConflict(stored: Evaluator, nextDraft: Draft) {
    setBaseRevision(stored.revision);
    setDraft(nextDraft);
  }

  return (
    <div className="evaluator-editor">
      <Form
        className="stack"
        onSubmit={(values) => (values.has("trial") ? startTrial() : saveEvaluator())}
      >
        <div>
          <h2>{`${EVALUATOR_TYPES[draft.type].label} evaluator`}</h2>
          <p className="muted">{EVALUATOR_TYPES[draft.type].description}</p>
        </div>
        <div className="field-row">
          <Field
            label="Name"
            hint="Also the name of its score."
            name="name"
            required
            // A URL cannot carry a path segment that is blank or only dots, or has a slash.
            pattern="\s*[^\s.\/][^\/]*"
            title="A name such as answer_quality, without slashes."
            readOnly={Boolean(latest)}
            value={draft.name}
            onChange={(event) => onChange({ name: event.target.value })}
          />
          <Field
            as="select"
            label="Scope"
            hint={draft.scope === "conversation" && "Scored once it is idle, on its last turn."}
            name="scope"
            value={draft.scope}
            onChange={(event) => onChange({ scope: event.target.value as Draft["scope"] })}
          >
            <Options options={SCOPE_OPTIONS} />
          </Field>
        </div>
        <TypeFields agentId={agentId} draft={draft} onChange={onChange} />
        <Field
          label="Only these turns"
          hint="Optional: search filters, joined by &."
          placeholder="environment=production"
          name="filter"
          value={draft.filter}
          onChange={(event) => onChange({ filter: event.target.value })}
        />
        {draft.type === "llm" && (
          <section className="card evaluator-estimate" aria-label="Estimate" aria-live="polite">
            <LlmEstimate agentId={agentId} draft={draft} />
          </section>
        )}
        {isDeleted && (
          <Notice tone="warn">This evaluator was deleted. Saving creates it again.</Notice>
        )}
        {latest && !isDeleted && latest.revision !== baseRevision && (
          <Notice tone="warn">
            <div className="actions">
              This evaluator was changed since you opened it.
              <ActionButton
                onAction={() => resolveConflict(latest, createDraft(latest.type, latest))}
              >
                Load the latest
              </ActionButton>
              <ActionButton onAction={() => resolveConflict(latest, draft)}>Keep mine</ActionButton>
            </div>
          </Notice>
        )}
        {/* Save comes first, because Enter in a field activates the first submit button. */}
        <div className="actions">
          <SubmitButton>Save evaluator</SubmitButton>
          {draft.type !== "learned" && (
            <SubmitButton className="" name="trial" formNoValidate>
              {`Try on 5 ${draft.scope}s`}
            </SubmitButton>
          )}
          <Link
            className="button quiet"
            to={latest ? buildEvaluatorPath(agentId, name) : buildAgentPath(agentId, "/evals")}
            replace
          >
            Cancel
          </Link>
        </div>
      </Form>
      {trial && (
        <Trial agentId={agentId} started={trial.response} isOutdated={trial.draft !== draft} />
      )}
    </div>
  );
}
