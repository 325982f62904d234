import { queryOptions } from "@tanstack/react-query";
import { queryClient } from "@/api/queries";
import { loadChunk } from "@/app/chunks";
import { buildOutlineQuery } from "@/features/steps/outlineQuery";

/** The code of an open turn, which the first screen does not need. */
export const turnDetailQuery = queryOptions({
  queryKey: ["module", "TurnDetail"],
  queryFn: () =>
    loadChunk("features/steps/TurnDetail.tsx", () => import("@/features/steps/TurnDetail")),
  staleTime: "static",
  gcTime: Number.POSITIVE_INFINITY,
});

/** Loads the code and the data of an open `turn` in parallel. Never rejects. */
export function prefetchTurn(turn: { id: string; conversation_id: string }) {
  return Promise.all([
    queryClient.prefetchQuery(turnDetailQuery),
    queryClient.prefetchQuery(buildOutlineQuery(turn)),
  ]);
}
