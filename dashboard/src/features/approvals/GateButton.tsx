import { POLL_INTERVAL_MS, useApi } from "@/api/queries";
import { ActionButton } from "@/components/Buttons";
import { Icon } from "@/components/Icon";
import { showToast } from "@/components/Toasts";
import { updateToolRule, useLiveSettings } from "./toolRules";

/** Toggles whether calls to `tool` require approval. Empty if the tool cannot honor the gate. */
export function GateButton({ agentId, tool }: { agentId: string; tool: string }) {
  const settings = useLiveSettings(agentId);
  const { data: known } = useApi(
    "/agents/{agentId}/tools",
    { path: { agentId } },
    { staleTime: POLL_INTERVAL_MS },
  );
  const isGated = Boolean(settings?.tools[tool]?.requires_approval);
  const honorsGate = known?.tools.some((entry) => entry.tool === tool && entry.honors_gate);
  if (!settings || !(isGated || honorsGate)) return null;
  async function toggleGate() {
    await updateToolRule(agentId, tool, { requires_approval: !isGated });
    showToast(`Calls to ${tool} ${isGated ? "no longer" : "now"} wait for approval.`);
  }
  const label = isGated ? "Stop requiring approval" : "Require approval";
  return (
    <ActionButton className="link gate" aria-label={`${label} for ${tool}`} onAction={toggleGate}>
      <Icon name="shield" />
      {label}
    </ActionButton>
  );
}
