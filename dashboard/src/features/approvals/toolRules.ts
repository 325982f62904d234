import { useQuery } from "@tanstack/react-query";
import { request, type Schemas } from "@/api/client";
import { buildQuery, POLL_INTERVAL_MS, queryClient } from "@/api/queries";

const SETTINGS_URL = "/agents/{agentId}/settings";

const buildSettingsQuery = (agentId: string) => buildQuery(SETTINGS_URL, { path: { agentId } });

/** Returns the agent's settings, which follow a colleague's changes, or undefined while loading. */
export function useLiveSettings(agentId: string) {
  return useQuery({
    ...buildSettingsQuery(agentId),
    refetchInterval: POLL_INTERVAL_MS,
    staleTime: POLL_INTERVAL_MS,
  }).data;
}

export async function updateToolRule(agentId: string, tool: string, rule: Schemas["ToolPatch"]) {
  await request("patch", SETTINGS_URL, { path: { agentId }, body: { tools: { [tool]: rule } } });
  await queryClient.invalidateQueries({ queryKey: buildSettingsQuery(agentId).queryKey });
}
