import { useState } from "react";
import { request, type Schemas } from "@/api/client";
import { ApiError, hasStatus } from "@/api/errors";
import { buildQuery, queryClient } from "@/api/queries";
import { computeMergePatch, type Fields, listLeaves, selectPatchedValues } from "./mergePatch";
import { buildRows, MODEL_TABLE, parseRows, TOOL_TABLE } from "./priceRows";

export type Settings = Schemas["SettingsView"];

const FIELD_LABELS: Record<string, string> = {
  knowledge_base_url: "Link pattern",
  webhook_url: "Webhook URL",
  ...Object.fromEntries(
    [...TOOL_TABLE.columns, ...MODEL_TABLE.columns].map(({ field, label }) => [field, label]),
  ),
};

/** Describes `concurrentPatch`: what someone else changed among the fields being saved. */
function describeConflict(concurrentPatch: Fields): string {
  const changes = listLeaves(concurrentPatch).map(([[topField, name, field], value]) => {
    const label = name
      ? [name, FIELD_LABELS[field]].filter(Boolean).join(": ")
      : FIELD_LABELS[topField];
    return `“${label}” is now ${value === true ? "on" : value || value === 0 ? value : "not set"}. `;
  });
  return `Nothing was saved, because someone changed the same setting while you were editing. ${changes.join("")}Save again to replace their change, or reload to keep it.`;
}

function buildDraft(base: Settings, suggestedModel: string | null) {
  return {
    /** The settings that the fields were filled from. */
    base,
    /** The newest settings that the user has been told of. A conflict moves it past `base`. */
    acknowledged: base,
    linkPattern: base.knowledge_base_url ?? "",
    webhookUrl: base.webhook_url ?? "",
    tools: buildRows(TOOL_TABLE, base.tools),
    models: buildRows(MODEL_TABLE, base.models, suggestedModel),
  };
}

/** Holds the form's values. They follow `savedSettings` until the user edits one. */
export function useSettingsDraft(
  agentId: string,
  savedSettings: Settings,
  suggestedModel: string | null,
) {
  type Draft = ReturnType<typeof buildDraft>;
  const [editedDraft, setEditedDraft] = useState<Draft | null>(null);
  const draft = editedDraft ?? buildDraft(savedSettings, suggestedModel);
  const updateDraft = (changes: Partial<Draft>) => setEditedDraft({ ...draft, ...changes });

  function computePatch(): Fields {
    return computeMergePatch(draft.base, {
      ...draft.base,
      knowledge_base_url: draft.linkPattern.trim() || null,
      webhook_url: draft.webhookUrl.trim() || null,
      tools: parseRows(TOOL_TABLE, draft.tools, draft.base.tools),
      models: parseRows(MODEL_TABLE, draft.models, draft.base.models),
    });
  }

  /** Saves `patch`, and returns the new signing secret if there is one. */
  async function savePatch(patch: Fields) {
    const path = { agentId };
    const expected = selectPatchedValues(draft.acknowledged, patch);
    try {
      const body = { ...patch, expected };
      const { webhook_secret: secret, ...settings } = await request(
        "patch",
        "/agents/{agentId}/settings",
        { path, body },
      );
      queryClient.setQueryData(
        buildQuery("/agents/{agentId}/settings", { path }).queryKey,
        settings,
      );
      setEditedDraft(null);
      return secret;
    } catch (error) {
      if (!hasStatus(error, 409)) throw error;
      const acknowledged = await request("get", "/agents/{agentId}/settings", { path });
      updateDraft({ acknowledged });
      throw new ApiError(
        409,
        describeConflict(computeMergePatch(expected, selectPatchedValues(acknowledged, patch))),
      );
    }
  }

  return { draft, updateDraft, computePatch, savePatch };
}
