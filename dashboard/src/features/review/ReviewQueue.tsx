import { type Query, request } from "@/api/client";
import { ReviewDialog } from "./ReviewDialog";
import type { QueueSource } from "./useQueueItem";

interface ReviewQueueProps {
  agentId: string;
  /** The search's filters and sort order. */
  query: Query;
  onClose: (hasSaved: boolean) => void;
}

/** Reviews a search's results. */
export function ReviewQueue({ agentId, query, onClose }: ReviewQueueProps) {
  const source: QueueSource = {
    key: [agentId, query],
    scope: "turn",
    fetchPage: (cursor, signal) =>
      request("get", "/agents/{agentId}/turns", {
        path: { agentId },
        query: { ...query, cursor },
        signal,
      }),
  };
  return <ReviewDialog title="Review the results" source={source} onClose={onClose} />;
}
