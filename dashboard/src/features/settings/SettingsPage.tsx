// An agent's settings. They are one form, so Enter or any Save button saves every change.

import { useState } from "react";
import { POLL_INTERVAL_MS, useApi } from "@/api/queries";
import { usePageQuery, usePathIds } from "@/app/location";
import { canManage } from "@/app/session";
import { Notice, QueryView } from "@/components/Feedback";
import { Field, Form, SubmitButton } from "@/components/Form";
import { AgentHeader, Page, SettingSection } from "@/components/Page";
import { Labelled, Payload } from "@/components/Payload";
import { showToast } from "@/components/Toasts";
import { MarkSafeDialog } from "../approvals/MarkSafeDialog";
import { listLeaves } from "./mergePatch";
import { PriceList } from "./PriceList";
import { MODEL_TABLE, TOOL_TABLE } from "./priceRows";
import { UnmatchedUsage } from "./UnmatchedUsage";
import { type Settings, useSettingsDraft } from "./useSettingsDraft";

const LINK_PATTERN_HINT = (
  <>
    <code>{"{documentId}"}</code> and <code>{"{chunkIndex}"}</code> are filled in from the hit.
  </>
);

function SettingsForm({ agentId, savedSettings }: { agentId: string; savedSettings: Settings }) {
  const [pageQuery, updateQuery] = usePageQuery();
  const suggestedModel = pageQuery.get("model");
  const { draft, updateDraft, computePatch, savePatch } = useSettingsDraft(
    agentId,
    savedSettings,
    suggestedModel,
  );
  const knownTools = useApi("/agents/{agentId}/tools", { path: { agentId } }).data?.tools;
  const [secret, setSecret] = useState<string | null>();
  const [confirmation, setConfirmation] = useState<{
    tool: string;
    resolve: (isConfirmed: boolean) => void;
  }>();

  async function saveSettings(values: FormData) {
    const patch = computePatch();
    // Sending the URL again requests a new signing secret.
    if (values.has("renewSecret") && draft.webhookUrl.trim())
      patch.webhook_url = draft.webhookUrl.trim();
    if (!Object.keys(patch).length) return showToast("Nothing has changed.");
    for (const [[, tool, field], value] of listLeaves(patch)) {
      if (field !== "safe_in_what_if" || !value) continue;
      const isConfirmed = await new Promise<boolean>((resolve) =>
        setConfirmation({ tool, resolve }),
      );
      setConfirmation(undefined);
      if (!isConfirmed) return;
    }
    const newSecret = await savePatch(patch);
    if ("webhook_url" in patch) setSecret(newSecret);
    if (suggestedModel) updateQuery({ model: null });
    showToast("Saved.");
  }

  const isGateUnavailable = (name: string, field: string) =>
    field === "requires_approval" &&
    Boolean(knownTools?.some(({ tool, honors_gate }) => tool === name && !honors_gate));

  return (
    <Form onSubmit={saveSettings}>
      <SettingSection
        title="Knowledge base"
        description="Links each retrieval hit to its document."
      >
        <div className="stack">
          <Field
            label="Link pattern"
            name="knowledge_base_url"
            placeholder="https://kb.example.com/{documentId}#{chunkIndex}"
            hint={LINK_PATTERN_HINT}
            value={draft.linkPattern}
            onChange={(event) => updateDraft({ linkPattern: event.target.value })}
          />
          <div className="actions">
            <SubmitButton>Save link pattern</SubmitButton>
          </div>
        </div>
      </SettingSection>
      <SettingSection
        title="Tools"
        description="A price applies to past and future calls that report no cost of their own. A tool that needs approval pauses the run; that takes @recorder.guarded, or an agent that asks before each call. A what-if run really runs a safe tool, without asking, so mark only those that change nothing."
      >
        <PriceList
          table={TOOL_TABLE}
          rows={draft.tools}
          saved={draft.base.tools}
          onChange={(tools) => updateDraft({ tools })}
          isDisabled={isGateUnavailable}
        />
      </SettingSection>
      <SettingSection
        title="Model prices"
        description="In US dollars per million tokens. They replace the built-in price table, past turns included. A cost that the agent reports takes precedence."
      >
        <PriceList
          table={MODEL_TABLE}
          rows={draft.models}
          saved={draft.base.models}
          onChange={(models) => updateDraft({ models })}
          suggestedName={suggestedModel}
        />
      </SettingSection>
      <SettingSection
        title="Webhook"
        description="Where turnlog sends the questions of forks and replays."
      >
        <div className="stack">
          <Field
            label="Webhook URL"
            name="webhook_url"
            placeholder="https://agent.example.com/what-if"
            hint={
              canManage()
                ? "A new URL, or this button, creates a new signing secret, which the agent needs."
                : "Only an owner or admin can change it."
            }
            disabled={!canManage()}
            value={draft.webhookUrl}
            onChange={(event) => updateDraft({ webhookUrl: event.target.value })}
          />
          {canManage() && (
            <div className="actions">
              <SubmitButton name="renewSecret">Save webhook</SubmitButton>
            </div>
          )}
          {secret && (
            <Notice tone="good">
              <Labelled title="Signing secret, shown only now">
                <Payload value={secret} />
              </Labelled>
            </Notice>
          )}
        </div>
      </SettingSection>
      {confirmation && (
        <MarkSafeDialog
          key={confirmation.tool}
          tool={confirmation.tool}
          onConfirm={async () => confirmation.resolve(true)}
          onClose={() => confirmation.resolve(false)}
        />
      )}
    </Form>
  );
}

export default function SettingsPage() {
  const { agentId } = usePathIds();
  const query = useApi(
    "/agents/{agentId}/settings",
    { path: { agentId } },
    { refetchInterval: POLL_INTERVAL_MS },
  );
  return (
    <Page name="configure" title={`Settings of ${agentId}`}>
      <AgentHeader agentId={agentId} currentTab="Settings" />
      <QueryView query={query}>
        {(settings) => <SettingsForm agentId={agentId} savedSettings={settings} />}
      </QueryView>
      <UnmatchedUsage agentId={agentId} />
    </Page>
  );
}
