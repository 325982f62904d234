// "Preview redactions": a turn as explanations, exports and pushes receive it.

import { Link } from "react-router";
import { request, type Schemas } from "@/api/client";
import { useApi } from "@/api/queries";
import { canManage } from "@/app/session";
import { Dialog } from "@/components/Dialog";
import { Disclosure, ShowMore } from "@/components/Disclosure";
import { QueryView } from "@/components/Feedback";
import { Field, Form, getText, Options, SubmitButton } from "@/components/Form";
import { Labelled, Payload } from "@/components/Payload";
import { formatCount, formatNumber } from "@/lib/format";
import { getTurnPathIds, type Outline, TURN_URL } from "./outlineQuery";
import { RawSpan, StepPayload } from "./StepPayloads";

type Removal = Schemas["SpanRemoval"];

const MAX_EXPANDED_STEP_COUNT = 12;
const RULE_KINDS = [
  ["value", "This exact text"],
  ["keys", "Values of this key name"],
  ["patterns", "Matches of this pattern"],
] as const;

export function RedactionsDialog({ turn, onClose }: { turn: Outline; onClose: () => void }) {
  const query = useApi(
    `${TURN_URL}/redactions`,
    { path: getTurnPathIds(turn) },
    { gcTime: 0, refetchOnWindowFocus: false },
  );
  return (
    <Dialog
      className="wide"
      title={`Turn ${turn.turn_index} with secrets removed`}
      onClose={onClose}
    >
      <QueryView query={query}>
        {(redactions) => (
          <>
            <RemovalSummary removals={redactions.removals} />
            {canManage() ? (
              <RuleForm onAdded={query.refetch} />
            ) : (
              <p className="hint">
                If a secret is still here, an owner or admin can add a guardrail for it.
              </p>
            )}
            <RedactedTurn {...redactions} />
          </>
        )}
      </QueryView>
    </Dialog>
  );
}

function RemovalSummary({ removals }: { removals: Removal[] }) {
  return (
    <div className="actions" role="status">
      <strong>
        {removals.length
          ? formatCount(removals.length, "redaction")
          : "Nothing is redacted in this turn"}
      </strong>
      {[...Map.groupBy(removals, ({ rule }) => rule)].map(([rule, { length }]) => (
        <span key={rule} className="pill warn">{`${rule} × ${formatNumber(length)}`}</span>
      ))}
      {canManage() && (
        <Link className="last" to="/admin/guardrails">
          All guardrails
        </Link>
      )}
    </div>
  );
}

function RuleForm({ onAdded }: { onAdded: () => unknown }) {
  async function addRule(values: FormData, form: HTMLFormElement) {
    const kind = getText(values, "kind");
    // Not `RegExp.escape`, which also escapes spaces and letters and so is hard to read later.
    const rule =
      kind === "value"
        ? getText(values, "rule").replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")
        : String(values.get("rule"));
    const body = { add: kind === "keys" ? { keys: [rule] } : { patterns: [rule] } };
    await request("patch", "/guardrails", { body }).catch((error: Error) => {
      // The server names its list, and the form has a single field for both lists.
      error.message = error.message.replace(/^(keys|patterns):/, "rule:");
      throw error;
    });
    (form.elements.namedItem("rule") as HTMLInputElement).value = "";
    await onAdded();
  }
  return (
    <Form className="inline card" onSubmit={addRule}>
      <Field as="select" name="kind" label="Also redact">
        <Options options={RULE_KINDS} />
      </Field>
      <Field name="rule" label="Rule" required placeholder="A secret that is still shown below" />
      <SubmitButton>Add rule</SubmitButton>
    </Form>
  );
}

function RedactedTurn({ turn, removals }: Schemas["Redactions"]) {
  const removalsByStep = Map.groupBy(removals, (removal) => removal.step_id);
  const steps = turn.steps.toSorted(
    (a, b) => Number(removalsByStep.has(b.id)) - Number(removalsByStep.has(a.id)),
  );
  return (
    <div className="stack">
      <div className="columns">
        <Labelled title="Message">
          <Payload value={turn.user_message} isProse />
        </Labelled>
        <Labelled title="Answer">
          <Payload value={turn.assistant_response} isProse />
        </Labelled>
      </div>
      <Labelled title="Steps, those with redactions first">
        <div className="scrubbed-steps">
          <ShowMore items={steps} noun="steps">
            {(step) => (
              <RedactedStep
                key={step.id}
                step={step}
                removals={removalsByStep.get(step.id) ?? []}
                canExpand={steps.length <= MAX_EXPANDED_STEP_COUNT}
              />
            )}
          </ShowMore>
        </div>
      </Labelled>
    </div>
  );
}

interface RedactedStepProps {
  step: Schemas["Step"];
  removals: Removal[];
  canExpand: boolean;
}

function RedactedStep({ step, removals, canExpand }: RedactedStepProps) {
  const summary = (
    <>
      <strong>{step.name.slice(0, 300)}</strong>
      {removals.length > 0 && (
        <span className="pill warn">{formatCount(removals.length, "redaction")}</span>
      )}
    </>
  );
  return (
    <Disclosure summary={summary} open={canExpand && (removals.length > 0 || step.kind === "tool")}>
      <div className="stack">
        <div>
          <ShowMore items={removals} noun="redactions" initialCount={5}>
            {({ rule, place }, index) => (
              <p key={index} className="hint">
                <mark>{rule}</mark> in {place}
              </p>
            )}
          </ShowMore>
        </div>
        <StepPayload step={step} field="error" title="Error" />
        <div className="columns">
          <StepPayload step={step} field="input" title="Input" />
          <StepPayload step={step} field="output" title="Output" />
        </div>
        <Disclosure summary={formatCount(Object.keys(step.attributes).length, "attribute")}>
          <RawSpan step={step} />
        </Disclosure>
      </div>
    </Disclosure>
  );
}
