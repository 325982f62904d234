import { useQueries } from "@tanstack/react-query";
import type { Schemas } from "@/api/client";
import { hasStatus } from "@/api/errors";
import { buildQuery, POLL_INTERVAL_MS } from "@/api/queries";
import type { ApprovalOutcome } from "./OutcomeLine";

interface ApprovalQueryState {
  data: Schemas["ApprovalAnswer"] | undefined;
  error: unknown;
}

export const buildApprovalQuery = (id: string) => buildQuery("/approvals/{id}", { path: { id } });

function getOutcome({ data, error }: ApprovalQueryState): ApprovalOutcome | null {
  if (data && data.approval.status !== "pending") return data.approval;
  return hasStatus(error, 404) ? { status: "deleted" } : null;
}

/**
 * Returns the outcome of each approval in `ids`, or null while it is pending. An approval that
 * `shouldPoll` excludes gets an outcome only from a decision made in this tab.
 */
export function useApprovalOutcomes(ids: string[], shouldPoll: (id: string) => boolean) {
  return useQueries({
    queries: ids.map((id) => ({
      ...buildApprovalQuery(id),
      enabled: (query: { state: ApprovalQueryState }) => shouldPoll(id) && !getOutcome(query.state),
      refetchInterval: POLL_INTERVAL_MS,
    })),
  }).map(getOutcome);
}
