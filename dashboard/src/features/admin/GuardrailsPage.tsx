import { useState } from "react";
import { request, type Schemas } from "@/api/client";
import { buildQuery, POLL_INTERVAL_MS, queryClient, useApi } from "@/api/queries";
import { QueryView } from "@/components/Feedback";
import { Field, Form, SubmitButton } from "@/components/Form";
import { AdminHeader, Page, SettingSection } from "@/components/Page";
import { showToast } from "@/components/Toasts";
import { RulePreview } from "./RulePreview";
import { computeRulesChange, type RULE_LISTS } from "./ruleChanges";

type Rules = Schemas["Rules"];

const isEmpty = (value: object) => !Object.keys(value).length;

function RuleFields({ rules }: { rules: Rules }) {
  const buildListProps = (name: (typeof RULE_LISTS)[number]) =>
    ({
      as: "textarea",
      name,
      className: "mono",
      rows: 4,
      defaultValue: rules[name].join("\n"),
    }) as const;
  return (
    <>
      <SettingSection
        title="Remove more"
        description="Passwords, tokens and keys are always removed from transcripts, explanations, exports and pushes. To check a turn, open it and choose “Preview redactions”."
      >
        <div className="stack">
          <Field
            label="Secret key names"
            placeholder="door_code"
            hint="One per line. In tool arguments, results and other data, the value under such a name is removed, in any letter case."
            {...buildListProps("keys")}
          />
          <Field
            label="Patterns"
            placeholder="ACME-[0-9]{8}"
            hint="One RE2 pattern per line. Each match is removed."
            {...buildListProps("patterns")}
          />
          <Field
            label="Remove personal data"
            type="checkbox"
            name="pii"
            defaultChecked={rules.pii}
            hint="Emails, phone numbers, cards, IBANs and national ids."
          />
        </div>
      </SettingSection>
      <SettingSection title="Keep" description="For what only looks like a secret.">
        <Field
          label="Exceptions"
          hint="One exact value or key name per line."
          {...buildListProps("allow")}
        />
      </SettingSection>
      <SettingSection
        title="Storage"
        description="Traces are stored as sent, because debugging needs the real arguments."
      >
        <Field
          label="Mask at ingest"
          type="checkbox"
          name="mask_at_ingest"
          defaultChecked={rules.mask_at_ingest}
          hint="Remove secrets before new traces are stored. What is removed cannot be recovered."
        />
      </SettingSection>
    </>
  );
}

function GuardrailsForm({ savedRules }: { savedRules: Rules }) {
  // The fields follow `savedRules` until they are edited, and then keep the rules that they show.
  const [draft, setDraft] = useState<{ base: Rules; change: Schemas["RulesChange"] } | null>(null);
  const [isPreviewVisible, setIsPreviewVisible] = useState(true);
  const base = draft?.base ?? savedRules;

  function updateDraft(form: HTMLFormElement) {
    setDraft({ base, change: computeRulesChange(base, new FormData(form)) });
    setIsPreviewVisible(true);
  }

  async function saveRules(values: FormData) {
    const change = computeRulesChange(base, values);
    if (isEmpty(change)) return showToast("Nothing has changed.");
    setIsPreviewVisible(false); // the form reports a rejection itself
    const rules = await request("patch", "/guardrails", { body: change });
    queryClient.setQueryData(buildQuery("/guardrails").queryKey, rules);
    setDraft(null);
    showToast("Saved. The rules apply from now on.");
  }

  const { mask_at_ingest: _, ...previewedChange } = draft?.change ?? {};
  return (
    <Form onSubmit={saveRules} onInput={(event) => updateDraft(event.currentTarget)}>
      <RuleFields key={JSON.stringify(base)} rules={base} />
      <SettingSection title="Preview" description="What your changes would do to recent turns.">
        <div className="stack">
          <div className="actions">
            <SubmitButton>Save guardrails</SubmitButton>
          </div>
          <div className="stack rule-preview" aria-live="polite">
            {isPreviewVisible && !isEmpty(previewedChange) ? (
              <RulePreview change={previewedChange} />
            ) : (
              <p className="hint">Edit a rule to see its effect here before you save.</p>
            )}
          </div>
        </div>
      </SettingSection>
    </Form>
  );
}

export default function GuardrailsPage() {
  const query = useApi("/guardrails", {}, { refetchInterval: POLL_INTERVAL_MS });
  return (
    <Page name="guardrails" title="Guardrails">
      <AdminHeader currentTab="Guardrails" />
      <QueryView query={query}>{(rules) => <GuardrailsForm savedRules={rules} />}</QueryView>
    </Page>
  );
}
