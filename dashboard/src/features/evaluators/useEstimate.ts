import { useQuery } from "@tanstack/react-query";
import { request } from "@/api/client";
import { formatMoney } from "@/lib/format";
import { sleep } from "@/lib/sleep";
import type { Definition } from "./draft";

const ESTIMATE_URL = "/agents/{agentId}/evaluator-estimate";
const DEBOUNCE_MS = 300;

/** Estimates the usage of `definition`, once it has stopped changing. */
export function useEstimate(agentId: string, definition: Definition, enabled = true) {
  return useQuery({
    queryKey: [ESTIMATE_URL, agentId, definition],
    queryFn: async ({ signal }) => {
      await sleep(DEBOUNCE_MS, signal);
      const options = { path: { agentId }, body: definition, signal };
      return (await request("post", ESTIMATE_URL, options)).estimate;
    },
    gcTime: 0,
    enabled,
  });
}

/** `cents` is null if the model has no price. */
export function formatEstimatedCost(cents: number | null): string {
  return cents == null ? "Unknown" : `About ${formatMoney(cents)}`;
}
