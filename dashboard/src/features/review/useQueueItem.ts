import { type QueryKey, skipToken, useInfiniteQuery, useQuery } from "@tanstack/react-query";
import { useEffect } from "react";
import { request, type Schemas } from "@/api/client";
import { getTurnPathIds, TURN_URL } from "@/features/steps/outlineQuery";

const MAX_TRANSCRIPT_LENGTH = 200;

interface TurnIds {
  id: string;
  conversation_id: string;
}

interface QueuePage {
  turns: TurnIds[];
  total?: number | null;
  next_cursor?: string | null;
}

export interface QueueSource {
  key: QueryKey;
  /** With "conversation", each listed turn stands for its conversation, and takes its verdict. */
  scope: "turn" | "conversation";
  fetchPage: (cursor: string | null, signal: AbortSignal) => Promise<QueuePage>;
}

export type QueueItem = Schemas["OutlineAnswer"] & { transcript?: Schemas["Transcript"] };

async function fetchItem(turn: TurnIds, scope: QueueSource["scope"], signal: AbortSignal) {
  const path = getTurnPathIds(turn);
  const [outline, transcript] = await Promise.all([
    request("get", TURN_URL, { path, query: { steps: "outline", markdown: true }, signal }),
    scope === "conversation"
      ? request("get", "/agents/conversations/{conversationId}/transcript", {
          path,
          query: { limit: MAX_TRANSCRIPT_LENGTH },
          signal,
        })
      : undefined,
  ]);
  return { ...outline, transcript } as QueueItem;
}

/** Loads the item at `index`. The list is never refetched, so no turn changes its index. */
export function useQueueItem({ key, scope, fetchPage }: QueueSource, index: number) {
  const list = useInfiniteQuery({
    queryKey: ["reviewQueue", ...key],
    queryFn: ({ signal, pageParam }) => fetchPage(pageParam, signal),
    initialPageParam: null as string | null,
    getNextPageParam: (page) => page.next_cursor,
    staleTime: "static",
    gcTime: 0,
  });
  const rows = list.data?.pages.flatMap((page) => page.turns) ?? [];
  const row = rows.at(index);
  useEffect(() => {
    if (!row && list.hasNextPage && !list.isFetching && !list.isError) list.fetchNextPage();
  });
  const item = useQuery({
    queryKey: ["reviewItem", scope, row?.conversation_id, row?.id],
    queryFn: row ? ({ signal }) => fetchItem(row, scope, signal) : skipToken,
    gcTime: 0,
  });
  return {
    item: row ? item : { data: undefined, error: list.error, refetch: list.fetchNextPage },
    total: list.data?.pages.at(-1)?.total ?? rows.length,
    loadedCount: rows.length,
    isAtEnd: !row && list.isSuccess && !list.hasNextPage,
  };
}
