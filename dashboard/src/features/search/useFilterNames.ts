import { useQuery } from "@tanstack/react-query";
import { request } from "@/api/client";
import { useApi } from "@/api/queries";
import type { FilterNames, Filters } from "./filters";

const NAME_STALE_TIME_MS = 60_000;

/** Reads the name from the latest turn that retrieved `documentId`. No route lists documents. */
async function fetchDocumentName(agentId: string, documentId: string, signal: AbortSignal) {
  const { turns } = await request("get", "/agents/{agentId}/turns", {
    path: { agentId },
    query: { document: documentId, limit: 1 },
    signal,
  });
  if (!turns.length) return null;
  const { turn } = await request(
    "get",
    "/agents/conversations/{conversationId}/debug-log/{turnId}",
    {
      path: { conversationId: turns[0].conversation_id, turnId: turns[0].id },
      query: { steps: "outline" },
      signal,
    },
  );
  return turn.retrievals.find((hit) => hit.documentId === documentId)?.documentName ?? null;
}

/** Looks up the document's name and the problem's title in `filters`. A failure leaves the id. */
export function useFilterNames(agentId: string, filters: Filters): FilterNames {
  const documentId = filters.document?.[0] ?? "";
  const { data: documentName } = useQuery({
    queryKey: ["documentName", agentId, documentId],
    queryFn: ({ signal }) => fetchDocumentName(agentId, documentId, signal),
    enabled: Boolean(documentId),
    staleTime: "static",
  });
  const { data } = useApi(
    "/agents/{agentId}/problems",
    { path: { agentId } },
    { enabled: Boolean(filters.problem), staleTime: NAME_STALE_TIME_MS },
  );
  return {
    document: new Map(documentName ? [[documentId, documentName]] : []),
    problem: new Map(data?.problems.map(({ id, title }) => [id, title])),
  };
}
